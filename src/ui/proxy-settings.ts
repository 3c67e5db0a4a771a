import { Errors } from '@oclif/core'
import type { CredentialsSource } from '../cluster/model.js'
import { STORED_LOGINS } from '../cluster/proxy/store.js'
import { InputError } from '../errors.js'
import type { Recorded } from '../operations/proxy/set-record.js'
import { listed, printable } from '../text.js'
import { doneWithNotices } from './backups.js'
import { CertletCommand, type Report } from './command.js'
import { fields } from './table.js'

/** A command whose arguments may hold a password, which the parser's own errors would quote. */
export abstract class DiscreetCommand extends CertletCommand {
  // Or else a stray word would be taken for a part of the command's name.
  static override strict = false

  protected refuseStrays(words: readonly unknown[]): void {
    if (words.length === 0) return
    const hint = `Put values with spaces in quotes, each after its flag. See certlet ${this.id?.replaceAll(':', ' ')} --help.`
    throw new InputError('usage', 'an argument belongs to no flag; it is not shown, as it may be a password', hint)
  }

  protected override async catch(error: Error): Promise<never> {
    if (!(error instanceof Errors.CLIError)) return super.catch(error)
    const flag = /^Nonexistent flags?: (--[a-z-]+)(?=[\s,=]|$)/.exec(error.message)?.[1]
    if (flag?.startsWith('--pass')) {
      const hint = 'Other users can see arguments. Give --username for a prompt, or pipe it in with --password-stdin.'
      throw new InputError('usage', 'no flag takes a password', hint)
    }
    const harmless = /^Flag --[a-z-]+ (expects a value|can only be specified once)/.exec(error.message)?.[0]
    if (!flag && !harmless) this.refuseStrays([error])
    // A new error, as the parser's carries every argument.
    return super.catch(new Errors.CLIError(harmless ?? `Nonexistent flag: ${flag}`))
  }
}

function describeSource(source: CredentialsSource | undefined): string {
  if (!source) return 'none'
  if ('env' in source) return `the variable ${source.env}`
  if ('secret' in source) return `the Secret ${source.secret}`
  return source.file === STORED_LOGINS ? `${source.file}, which git ignores` : `the file ${source.file}`
}

export function recordedReport(done: string, result: Recorded, dryRun: boolean, next?: string): Report {
  const { proxy, sshProxy, changed, removed, notices } = result
  const rows: [string, string][] = proxy
    ? [
        ['HTTPS', proxy.httpsProxy ?? 'direct'],
        ['HTTP', proxy.httpProxy ?? 'direct'],
        [
          'No proxy',
          [...(proxy.noProxy.length > 0 ? [listed(proxy.noProxy)] : []), "the cluster's own"].join(', and '),
        ],
        ['CA', proxy.caFile ?? 'none'],
        ['Credentials', describeSource(proxy.credentials)],
      ]
    : []
  if (sshProxy) rows.push(["certlet's SSH", sshProxy === 'env' ? 'by HTTPS_PROXY and NO_PROXY' : sshProxy])
  if (removed.length > 0) rows.push([dryRun ? 'Would delete' : 'Deleted', removed.join(', ')])
  return {
    json: { dryRun, changed, proxy: proxy ?? null, sshProxy: sshProxy ?? null, removed, notices },
    text: [doneWithNotices(done, notices.map(printable)), fields(rows), next].filter(Boolean).join('\n\n'),
  }
}
