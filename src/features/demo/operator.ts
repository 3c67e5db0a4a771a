import { spawn } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { CertletError } from '../../lib/errors.js'
import { ownCommand } from '../../lib/package-root.js'
import type { Sandbox } from './sandbox.js'

const PASSED_ON = ['PATH', 'TERM', 'COLORTERM', 'NO_COLOR', 'FORCE_COLOR', 'LANG', 'DEBUG']
const WRAPPER = `#!/bin/sh
exec env -u SSH_AUTH_SOCK -u KUBECONFIG -u CERTLET_CA_KEY_FILE CERTLET_SETTLE=0`

/** Runs certlet as a sandbox's operator would: with its HOME and cluster folder, and nothing of the real user's. */
export class Operator {
  readonly dir: string
  private readonly env: Record<string, string>

  constructor(private readonly sandbox: Sandbox) {
    this.dir = join(sandbox.folder, 'cluster')
    this.env = { HOME: sandbox.home, TMPDIR: sandbox.folder }
    mkdirSync(this.dir)
  }

  /** Its standard output goes to the given descriptor. It has ended by the time that this settles. */
  async run(args: readonly string[], stdout: number, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted()
    const [program, ...entry] = ownCommand
    const child = spawn(program, [...entry, ...args], {
      cwd: this.dir,
      env: { ...Object.fromEntries(PASSED_ON.map((name) => [name, process.env[name]])), ...this.env },
      stdio: ['ignore', stdout, 'inherit'],
      signal,
      // Asked nicely, a rollout would first finish with nodes that are about to be thrown away.
      killSignal: 'SIGKILL',
    })
    const status = await new Promise((resolve) => child.on('error', () => {}).on('close', resolve))
    signal.throwIfAborted()
    if (status === 0) return
    const hint = 'Its own error is above. For a stack trace, run: DEBUG=certlet certlet demo'
    throw new CertletError('demo-failed', `the demo's "certlet ${args.join(' ')}" failed`, hint)
  }

  /** Writes a script that does the same from a person's shell, and returns its path. */
  writeWrapper(): string {
    const path = join(this.sandbox.folder, 'certlet')
    const words = [
      ...Object.entries({ ...this.env, CERTLET_DIR: this.dir }).map((pair) => pair.join('=')),
      ...ownCommand,
    ]
    writeFileSync(path, `${WRAPPER} ${words.map(shellWord).join(' ')} "$@"\n`, { mode: 0o755 })
    return path
  }
}

export function shellWord(text: string): string {
  return /^[\w./=:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`
}
