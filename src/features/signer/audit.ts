import { errorFields, type Fields, type Log } from '../../core/service/log.js'
import type { Metrics } from '../../core/service/metrics.js'
import { asCertletError } from '../../lib/errors.js'
import { CSR_GROUP, type Csr } from '../../lib/kube/csr.js'
import type { EventRecorder } from '../../lib/kube/events.js'
import type { CsrSummary } from './csr-watch.js'

export interface Decision {
  outcome: 'issued' | 'approved' | 'denied'
  reason: string
  message: string
  /** For the log. */
  details?: Fields
}

export type Audit = ReturnType<typeof createAudit>

/** Reports the signer's work in the log, the metrics and Events. */
export function createAudit(log: Log, metrics: Metrics, events: EventRecorder) {
  const decisions = metrics.counter('decisions_total', 'CSRs that this replica has decided.', 'outcome', 'reason')
  const failures = metrics.counter('failures_total', 'Failed attempts to decide a CSR. Each is retried.', 'code')
  const rivals = metrics.counter('rival_decisions_total', 'CSRs that another approver has decided.', 'outcome')
  return {
    decided({ metadata, spec }: Csr, { outcome, reason, message, details }: Decision): void {
      decisions.inc({ outcome, reason })
      const fields = outcome === 'denied' ? { message } : details
      // A denial is logged as info too, because warnings are rate-limited and every decision needs its line.
      log('info', 'decision', { csr: metadata.name, requester: spec.username, outcome, reason, ...fields })
      if (outcome !== 'denied') return
      const csr = { apiVersion: `${CSR_GROUP}/v1`, kind: 'CertificateSigningRequest', metadata }
      events.record(csr, { type: 'Warning', reason, message })
    },
    failed(csr: string, error: unknown): void {
      failures.inc({ code: asCertletError(error).code })
      log('error', 'csr-failed', { csr, ...errorFields(error) })
    },
    decidedByRival(csr: string, { requester, rival }: CsrSummary): void {
      const outcome = rival?.type.toLowerCase() ?? ''
      rivals.inc({ outcome })
      log('warn', 'rival-approver', { csr, requester, outcome, reason: rival?.reason })
    },
  }
}
