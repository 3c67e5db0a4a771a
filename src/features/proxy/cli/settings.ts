import { CertletCommand, type Report, UNEXPECTED_ARGUMENT } from '../../../core/cli/command.js'
import { successText } from '../../../core/cli/messages.js'
import { fields } from '../../../core/cli/table.js'
import type { CredentialsSource } from '../../../core/folder/model.js'
import { STORED_LOGINS } from '../../../core/proxy/store.js'
import { describeSource } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { SettingsChange } from '../settings/save.js'

/** A command whose arguments may hold a password. */
export abstract class PasswordSafeCommand extends CertletCommand {
  // Otherwise oclif would take an extra argument for a part of the command's name, and print it.
  static override strict = false

  protected refuseArguments(words: readonly unknown[]): void {
    if (words.length === 0) return
    const hint = `Put values with spaces in quotes, each after its flag. See certlet ${this.id?.replaceAll(':', ' ')} --help.`
    throw new InputError('usage', UNEXPECTED_ARGUMENT, hint)
  }

  protected override async catch(error: Error): Promise<never> {
    if (!/^Nonexistent flags?: --pass/.test(error.message)) return super.catch(error)
    const hint = 'Other users can see arguments. Give --username for a prompt, or pipe it in with --password-stdin.'
    throw new InputError('usage', 'no flag takes a password', hint)
  }
}

function sourceText(source: CredentialsSource | undefined): string {
  if (!source) return 'none'
  if ('file' in source && source.file === STORED_LOGINS) return `${source.file}, which git ignores`
  return describeSource(source)
}

export function settingsReport(done: string, result: SettingsChange, dryRun: boolean, next?: string): Report {
  const { proxy, sshProxy, changed, removed, notices } = result
  const rows: [string, string][] = []
  if (proxy) {
    const ownEntries = proxy.noProxy.length > 0 ? `${listed(proxy.noProxy)}, and ` : ''
    rows.push(['HTTPS', proxy.httpsProxy ?? 'direct'], ['HTTP', proxy.httpProxy ?? 'direct'])
    rows.push(['No proxy', `${ownEntries}the cluster's own`])
    rows.push(['CA', proxy.caFile ?? 'none'], ['Credentials', sourceText(proxy.credentials)])
  }
  if (sshProxy) rows.push(["certlet's SSH", sshProxy === 'env' ? 'by HTTPS_PROXY and NO_PROXY' : sshProxy])
  if (removed.length > 0) rows.push([dryRun ? 'Would delete' : 'Deleted', removed.join(', ')])
  return {
    json: { dryRun, changed, proxy: proxy ?? null, sshProxy: sshProxy ?? null, removed, notices },
    text: [successText(done, notices), fields(rows), next].filter(Boolean).join('\n\n'),
  }
}
