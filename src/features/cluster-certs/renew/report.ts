import type { Report } from '../../../core/cli/command.js'
import { errorLines } from '../../../core/cli/error.js'
import { errorJson, runReport } from '../../../core/cli/results.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { printable } from '../../../lib/text.js'
import type { RenewReport } from './all-nodes.js'

/** The JSON of a node in a renewal or a rollback. */
export function certificatesFields({ certificates = [], restarted = [] }: NodeResult): object {
  return {
    certificates: certificates.map(({ name, notAfter }) => ({ name, notAfter: notAfter.toISOString() })),
    restarted,
  }
}

export function renewReport(report: RenewReport, dryRun: boolean): Report {
  const { error, notices } = report
  const { json, text, failed } = runReport(report, dryRun, certificatesFields)
  // A run that pauses has no nodes.
  const summary = report.nodes.length > 0 ? [text] : []
  // A notice may quote kubeadm-config.
  const lines = notices.flatMap((notice) => notice.split('\n')).map(printable)
  return {
    json: { ...json, notices, error: errorJson(error, 'NAME') },
    text: [...summary, ...(error ? [errorLines(error.message, error.hint)] : []), ...lines].join('\n'),
    failed: failed || error !== undefined,
  }
}
