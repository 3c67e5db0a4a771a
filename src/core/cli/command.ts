import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { Command, Errors, Flags, type Interfaces } from '@oclif/core'
import { InputError } from '../../lib/errors.js'
import { didYouMean } from '../../lib/suggest.js'
import { showJson, warningLine } from './error.js'
import { type ProxyFlags, passwordWarnings } from './proxy-flags.js'
import { guardSecretFlags } from './secret-flags.js'

/** What a command has to say: a document for --json, and the same for people. */
export interface Report {
  json: object
  /** Foreign text in it must already be printable. */
  text: string
  /** Exit status 1. */
  failed?: boolean
}

export const UNEXPECTED_ARGUMENT = 'an argument belongs to no flag; it is not shown, as it may be a password'

type Output = Record<string, unknown>

export abstract class CertletCommand extends Command {
  static override baseFlags = {
    dir: Flags.string({
      summary: 'The cluster folder.',
      env: 'CERTLET_DIR',
      default: '.',
      helpValue: 'FOLDER',
      helpGroup: 'GLOBAL',
    }),
    json: Flags.boolean({ summary: 'Print one JSON document; progress stays on stderr.', helpGroup: 'GLOBAL' }),
  }

  /** Whether the folder that setup made in ~/.certlet may stand in for --dir. Finding it asks the cluster. */
  protected readonly findsHomeFolder: boolean = true

  protected abstract report(): Promise<Report>

  #hideSecrets = (): void => {}

  protected override async parse<F extends Output, B extends Output, A extends Output>(
    options?: Interfaces.Input<F, B, A>,
  ): Promise<Interfaces.ParserOutput<F, B, A>> {
    const parsed = await super.parse(options)
    this.#hideSecrets = guardSecretFlags(this.ctor, parsed.flags)
    for (const text of passwordWarnings(this.ctor, parsed.flags as ProxyFlags))
      process.stderr.write(`${warningLine(text)}\n`)
    if (parsed.metadata.flags.dir?.setFromDefault) await this.#findFolder(parsed.flags)
    return parsed
  }

  async #findFolder(flags: Output): Promise<void> {
    // --control-plane may name another cluster than the kubeconfig does, or one whose API is down.
    if (!this.findsHomeFolder || flags['control-plane'] || !existsSync(join(homedir(), '.certlet'))) return
    const { defaultDir } = await import('./default-dir.js')
    flags.dir = await defaultDir(flags)
  }

  async run(): Promise<void> {
    const { json, text, failed } = await this.report()
    this.#hideSecrets()
    if (this.argv.includes('--json')) showJson(json)
    else if (text !== '') process.stdout.write(`${text}\n`)
    if (failed) process.exitCode = 1
  }

  protected override async catch(error: Error): Promise<never> {
    // The parser wraps what a flag's own check threw, by changing its message.
    const message = error.message
      .replace(/^Parsing --\S+\s+/, '')
      .replace(/\s*See more help with --help/, '')
      .replace(/\s*\n\s*/g, ' ')
    if (error instanceof InputError) throw Object.assign(error, { message })
    if (!(error instanceof Errors.CLIError)) throw error
    const [, unknownFlag, scheme] =
      /^Nonexistent flags?: (--[a-z-]+(?=[\s,=]|$)|-[a-z])(=https?:\/\/)?/i.exec(message) ?? []
    const flags = Object.keys({ ...this.ctor.baseFlags, ...this.ctor.flags }).map((name) => `--${name}`)
    const help = `See certlet ${this.id?.replaceAll(':', ' ')} --help.`
    // The parser quotes whatever it could not place, and that may be a secret.
    let cause = message.charAt(0).toLowerCase() + message.slice(1)
    if (unknownFlag) cause = `nonexistent flag: ${unknownFlag}${scheme ? `${scheme}***` : ''}`
    else if (/^(Nonexistent|Unexpected)/.test(message)) cause = UNEXPECTED_ARGUMENT
    throw new InputError('usage', cause, (unknownFlag ? didYouMean(unknownFlag, flags) : '') + help, { cause: error })
  }
}
