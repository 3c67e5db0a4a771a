import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { runReport } from '../../../core/cli/results.js'
import { formatDuration } from '../../../lib/duration.js'
import { day, printable } from '../../../lib/text.js'
import type { RotationReport } from '../rotation/steps.js'
import { summarizeCa } from '../show.js'

export function rotationReport(report: RotationReport, dryRun: boolean): Report {
  const { standing, ended, ca, rollout, apiServers, notices, plan, failed } = report
  const nodes = runReport(rollout, false)
  const noted = notices.map((notice) => `${colour.yellow('!')} ${printable(notice)}`)
  const lines = plan
    ? [...plan, ...noted, 'This was a dry run: nothing was changed.']
    : [
        ...(rollout.nodes.length > 0 ? [nodes.text] : []),
        ...apiServers.flatMap(({ name, awayMs }) =>
          awayMs === null ? [] : `The API server on ${name} was away for ${formatDuration(awayMs)}.`,
        ),
        headline(report),
        ...noted,
        ...(standing ? [`Next: ${colour.bold(standing.next)}`] : []),
      ]
  const rotation = standing ?? null
  return {
    json: { ...nodes.json, dryRun, ca: summarizeCa(ca), rotation, ended: ended ?? null, apiServers, notices, plan },
    text: lines.join('\n'),
    failed,
  }
}

function headline({ standing, ended, ca, failed }: RotationReport): string {
  const mark = failed ? colour.red('✖') : colour.green('✔')
  if (standing) return `${mark} The rotation to ${standing.to} is at "${standing.stage}": ${standing.detail}.`
  return `${mark} The rotation is ${ended}. The CA is ${ca.subject}, valid until ${day(ca.notAfter)}.`
}
