import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { DRY_RUN, nextLine, noticeLine } from '../../../core/cli/messages.js'
import { runReport } from '../../../core/cli/results.js'
import { formatDuration } from '../../../lib/duration.js'
import { day, printable } from '../../../lib/text.js'
import type { RotationReport } from '../rotation/steps.js'
import { caJson } from './reports.js'

export function rotationReport(report: RotationReport, dryRun: boolean): Report {
  const { status = null, ended = null, ca, rollout, apiServers, notices, plan, failed } = report
  const nodes = runReport(rollout, false)
  const summary = status
    ? `The rotation to ${status.to} is at "${status.stage}": ${status.detail}.`
    : `The rotation is ${ended}. The CA is ${ca.subject}, valid until ${day(ca.notAfter)}.`
  const lines = plan
    ? [...plan, ...notices.map(noticeLine), DRY_RUN]
    : [
        ...(rollout.nodes.length > 0 ? [nodes.text] : []),
        ...apiServers.flatMap(({ name, awayMs }) =>
          awayMs === null ? [] : `The API server on ${name} was down for ${formatDuration(awayMs)}.`,
        ),
        `${failed ? colour.red('✖') : colour.green('✔')} ${printable(summary)}`,
        ...notices.map(noticeLine),
        ...(status ? [nextLine(status.next)] : []),
      ]
  return {
    json: { ...nodes.json, dryRun, ca: caJson(ca), rotation: status, ended, apiServers, notices, plan },
    text: lines.join('\n'),
    failed,
  }
}
