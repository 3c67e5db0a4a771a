import { awaitsOperator } from '../../../core/ca-rotation/order.js'
import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { errorLines } from '../../../core/cli/error.js'
import { DRY_RUN, nextLine, noticeLine } from '../../../core/cli/messages.js'
import { errorJson, runReport } from '../../../core/cli/results.js'
import { namesOf } from '../../../lib/collections.js'
import { day, listed, printable } from '../../../lib/text.js'
import { CA_WORDS, certificatesFields, clusterRotationStatus, targetsOf } from '../../cluster-certs/index.js'
import { isMissed } from '../pass-result.js'
import { reviewLines } from '../published/review.js'
import { caCertHashOf } from './notices.js'
import type { RotateResult } from './rotate.js'
import type { RotationRun } from './run.js'

const REVIEW = 'Each of these may give the thief a way back. Delete those that you do not know or need.'

export function clusterRotationReport({ run, plan, error, isNotBegun }: RotateResult): Report {
  const { record, rollout, dependents, stalePods, review, context } = run
  const rotation = record?.rotation
  const ended = isNotBegun ? null : (record?.ended ?? null)
  const status = rotation ? clusterRotationStatus(rotation, context.accessFlags) : null
  const nodes = runReport(rollout, false, certificatesFields)
  const isStopped = !context.dryRun && rotation !== undefined && !awaitsOperator(rotation.stage)
  const failed = nodes.failed === true || error !== undefined || isStopped
  const notices = [...run.notices]
  const details = [
    // An indented notice is a command to copy.
    ...notices.map((notice) => (notice.startsWith(' ') ? printable(notice) : noticeLine(notice))),
    ...(review.length > 0 ? [noticeLine(REVIEW), ...reviewLines(review)] : []),
    ...(error ? [errorLines(error.message, error.hint)] : []),
    ...dependents.flatMap(({ name, reason, remedy }) => [noticeLine(`${name} ${reason}`), `  ${printable(remedy)}`]),
  ]
  const state = status ? `The rotation is at the stage "${status.stage}" (${status.detail}).` : endSummary(run)
  const summary = isNotBegun ? 'No new CA was made.' : state
  // --finish would be refused until the nodes that were missed have followed.
  const isIncomplete = nodes.failed && status?.stage === 'overlap'
  const mark = failed ? colour.red('✖') : colour.green('✔')
  const lines = context.dryRun
    ? [...(plan ?? []), ...details, DRY_RUN]
    : [
        ...(rollout.nodes.length > 0 ? [nodes.text] : []),
        error ? printable(summary) : `${mark} ${printable(summary)}`,
        ...details,
        ...(status && !error ? [nextLine(isIncomplete ? run.command : status.next)] : []),
      ]
  const json = { ...nodes.json, dryRun: context.dryRun, rotation: status, ended, cas: signersJson(run), plan }
  return {
    json: { ...json, dependents, stalePods, review, notices, error: errorJson(error, 'NAME') },
    text: lines.join('\n'),
    failed,
  }
}

function endSummary({ record, rollout }: RotationRun): string {
  const cas = targetsOf(record).map(({ signer }) => `${signer.subject} until ${day(signer.notAfter)}`)
  const missed = namesOf(rollout.nodes.filter(isMissed))
  const except = missed.length > 0 ? `, except on ${listed(missed)}` : ''
  return `The rotation is ${record?.ended}${except}. In use: ${cas.join('; ')}.`
}

function signersJson({ record }: RotationRun) {
  return targetsOf(record).map(({ name, signer }) => ({
    name: CA_WORDS[name],
    subject: signer.subject,
    notAfter: signer.notAfter.toISOString(),
    caCertHash: caCertHashOf(signer),
  }))
}
