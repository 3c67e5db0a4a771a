import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { onTestFinished } from 'vitest'
import { shellQuote } from '../../src/lib/text.js'
import { entry, scratch } from '../support/cli.js'

export interface ShellOptions {
  /** Variables for this command alone. */
  env?: Record<string, string>
  /** Runs the command at a terminal, and types this. */
  typed?: string
  /** The lab host to run it on. */
  on?: string
}

/** A user's shell, with the real `certlet` on its PATH. It keeps its folder and its exports from command to command. */
export class Shell {
  readonly #own = scratch()
  #env: Record<string, string | undefined>

  constructor(dir: string, env: Record<string, string | undefined>) {
    const program = [process.execPath, entry].map(shellQuote).join(' ')
    writeFileSync(join(this.#own, 'certlet'), `#!/bin/sh\nexec ${program} "$@"\n`, { mode: 0o755 })
    this.#env = { ...env, PATH: `${this.#own}:${env.PATH}`, PWD: dir }
  }

  get dir(): string {
    return this.#env.PWD
  }

  async run(command: string, options: ShellOptions = {}) {
    const state = join(this.#own, 'state')
    const dump = `${shellQuote(process.execPath)} -p 'JSON.stringify(process.env)' >${shellQuote(state)}`
    const changesShell = /(^|&& )(cd|export) /.test(command)
    const result = await this.#spawn(changesShell ? `${command} && ${dump}` : command, options)
    if (changesShell && result.exitCode === 0) this.#env = JSON.parse(readFileSync(state, 'utf8'))
    return result
  }

  /** Starts a command that runs until it is stopped, at the latest when the test ends. */
  start(command: string, options: ShellOptions = {}) {
    const running = this.#spawn(`exec ${command}`, options)
    const stop = () => {
      running.kill()
      return running
    }
    onTestFinished(async () => void (await stop()))
    return { stop, stdout: running.stdout, stderr: running.stderr }
  }

  #spawn(command: string, { env: extra, typed, on }: ShellOptions) {
    const env = { ...this.#env, ...extra }
    if (/certlet agent /.test(command) && !on && !env.CERTLET_SANDBOX_ROOT) {
      throw new Error(`this would change the machine that runs the tests; run it on a node: ${command}`)
    }
    const bash = ['bash', '-o', 'pipefail', '-c', `cd ${shellQuote(this.dir)} || exit\n${command}`]
    const placed = on ? ['on', on, ...bash] : bash
    const [program, ...args] =
      typed === undefined ? placed : ['script', '-qec', placed.map(shellQuote).join(' '), '/dev/null']
    return execa(program, args, { env, extendEnv: false, reject: false, all: true, input: typed ?? '' })
  }
}
