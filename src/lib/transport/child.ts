import { constants } from 'node:os'
import { execa } from 'execa'
import { CertletError } from '../errors.js'
import type { Command } from './command.js'

const SECRETS = ['CERTLET_SUDO_PASSWORD', 'CERTLET_SSH_PASSPHRASE', 'CERTLET_SSH_PROXY', 'CERTLET_KUBELET_PROXY']

export interface Child extends Command {
  kill(): void
}

/** Starts a program in a session of its own, where Ctrl-C on the terminal cannot reach it. */
export function startChild(program: string, args: readonly string[], env: Record<string, string> = {}): Child {
  const secrets = Object.fromEntries(SECRETS.map((name) => [name, undefined]))
  const child = execa(program, args, { detached: true, buffer: false, reject: false, env: { ...secrets, ...env } })
  const { stdin, stdout, stderr } = child
  const exited = child.then(({ exitCode, signal, code }) => {
    if (signal) return 128 + constants.signals[signal]
    if (exitCode !== undefined) return exitCode
    throw new CertletError('no-program', `cannot run ${program} (${code})`, `Install ${program}, or put it on PATH.`)
  })
  const abandon = () => {
    for (const stream of [stdin, stdout, stderr]) stream.destroy()
    child.unref()
  }
  const kill = () => {
    if (child.pid !== undefined && child.exitCode === null && child.signalCode === null) process.kill(child.pid)
    abandon()
  }
  return { stdin, stdout, stderr, exited, abandon, kill }
}
