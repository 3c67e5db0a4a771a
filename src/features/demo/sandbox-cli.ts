import { spawn } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { CertletError } from '../../lib/errors.js'
import { ownCommand } from '../../lib/package-root.js'
import { shellQuote } from '../../lib/text.js'
import type { Sandbox } from './sandbox.js'

const PASSED_ON = ['PATH', 'TERM', 'COLORTERM', 'NO_COLOR', 'FORCE_COLOR', 'LANG', 'DEBUG']
const WRAPPER = `#!/bin/sh
exec env -u SSH_AUTH_SOCK -u KUBECONFIG -u CERTLET_CA_KEY_FILE CERTLET_SETTLE=0`

interface RunOptions {
  /** A file descriptor. */
  stdout: number
  /** The exit status that the command must have. */
  status: number
  signal: AbortSignal
}

/** Runs certlet with the sandbox's HOME and cluster folder, and none of the real user's settings. */
export class SandboxCli {
  readonly dir: string
  readonly caFile: string
  private readonly env: Record<string, string>

  constructor(private readonly sandbox: Sandbox) {
    this.dir = join(sandbox.folder, 'cluster')
    this.caFile = join(this.dir, 'pki', 'kubelet-ca.crt')
    this.env = { HOME: sandbox.home, TMPDIR: sandbox.folder }
    mkdirSync(this.dir)
  }

  /** The promise settles only after the process has ended. */
  async run(args: readonly string[], { stdout, status, signal }: RunOptions): Promise<void> {
    signal.throwIfAborted()
    const [program, ...entry] = ownCommand
    const child = spawn(program, [...entry, ...args], {
      cwd: this.dir,
      env: { ...Object.fromEntries(PASSED_ON.map((name) => [name, process.env[name]])), ...this.env },
      stdio: ['ignore', stdout, 'inherit'],
      signal,
      // On SIGTERM a rollout would first finish its nodes, which are about to be deleted.
      killSignal: 'SIGKILL',
    })
    const actual = await new Promise((resolve) => child.on('error', () => {}).on('close', resolve))
    signal.throwIfAborted()
    if (actual === status) return
    const hint = 'Its own error is above. For a stack trace, run: DEBUG=certlet certlet demo'
    throw new CertletError('demo-failed', `the demo's "certlet ${args.join(' ')}" failed`, hint)
  }

  /** Writes a shell script that runs certlet in the same way, and returns its path. */
  writeWrapper(): string {
    const path = join(this.sandbox.folder, 'certlet')
    const words = [
      ...Object.entries({ ...this.env, CERTLET_DIR: this.dir }).map((pair) => pair.join('=')),
      ...ownCommand,
    ]
    writeFileSync(path, `${WRAPPER} ${commandLine(words)} "$@"\n`, { mode: 0o755 })
    return path
  }
}

/** Quotes only the words that need it, as people will read the line. */
export function commandLine(words: readonly string[]): string {
  return words.map((word) => (/^[\w./=:-]+$/.test(word) ? word : shellQuote(word))).join(' ')
}
