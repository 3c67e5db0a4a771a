import { Flags } from '@oclif/core'
import { parseDurationFlag } from '../../../core/cli/flags.js'
import { DRY_RUN } from '../../../core/cli/messages.js'
import { formatDuration, HOUR, SECOND } from '../../../lib/duration.js'
import { printable } from '../../../lib/text.js'
import type { TrustReport } from '../apply.js'

export const apiServerTimeoutFlag = Flags.string({
  summary: 'The longest wait for one API server, or for metrics-server, to come back.',
  default: '4m',
  helpValue: 'TIME',
})

export const parseApiServerTimeout = (text: string): number =>
  parseDurationFlag('api-server-timeout', text, { min: SECOND, max: HOUR })

export function trustJson({ apiServers, steps, notices }: TrustReport, dryRun: boolean): object {
  return {
    apiServers: apiServers.map(({ name, outcome, awayMs, diff }) => ({
      name,
      outcome,
      awaySeconds: awayMs === undefined ? null : awayMs / SECOND,
      diff,
    })),
    steps,
    notices,
    dryRun,
  }
}

/** `closing` ends the report of a run that was not dry. */
export function trustText({ apiServers, steps, notices }: TrustReport, dryRun: boolean, closing: string[]): string {
  const servers = apiServers.map(({ name, outcome, awayMs, diff }) => {
    if (outcome === 'skipped') return `${name}: nothing to do`
    if (dryRun) return `${name}: restart the API server\n${diff}`
    return `${name}: API server restarted${awayMs === undefined ? '' : `, away for ${formatDuration(awayMs)}`}`
  })
  const cluster = steps.map(({ title, diff }) => (dryRun ? `cluster: ${title}\n${diff}` : `cluster: ${title}: done`))
  const end = dryRun ? [DRY_RUN] : closing
  return [...servers, ...cluster, ...notices, ...end]
    .flatMap((text) => text.split(/\r?\n/))
    .map(printable)
    .join('\n')
}
