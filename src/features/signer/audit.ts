// What the signer tells of its work: the log, the metrics and Events.
import { Counter, Gauge, type Registry } from 'prom-client'
import { errorFields, type Fields, type Log } from '../../core/service/log.js'
import { SECOND } from '../../lib/duration.js'
import { asCertletError } from '../../lib/errors.js'
import { CSR_GROUP, type Csr } from '../../lib/kube/csr.js'
import type { EventRecorder } from '../../lib/kube/events.js'
import type { Summary } from './requests.js'

export interface Decision {
  outcome: 'issued' | 'approved' | 'denied'
  reason: string
  message: string
  /** For the log. */
  details?: Fields
}

export interface Audit {
  decided(csr: Csr, decision: Decision): void
  failed(csr: string, error: unknown): void
  rival(csr: string, summary: Summary): void
}

interface Readings {
  backlog(): number
  expiries(): [node: string, notAfter: number][]
}

export function auditor(log: Log, metrics: Registry, events: EventRecorder, readings: Readings): Audit {
  const about = (name: string, help: string) => ({ name: `certlet_signer_${name}`, help, registers: [metrics] })
  const counter = (name: string, help: string, ...labelNames: string[]) =>
    new Counter({ ...about(name, help), labelNames })
  const decisions = counter('decisions_total', 'CSRs that this replica has decided.', 'outcome', 'reason')
  const failures = counter('failures_total', 'Attempts at a CSR that failed, and are made again.', 'code')
  const rivals = counter('rival_decisions_total', 'CSRs that another approver has decided.', 'outcome')
  new Gauge({
    ...about('backlog', 'CSRs that nobody has decided.'),
    collect() {
      this.set(readings.backlog())
    },
  })
  new Gauge({
    ...about('certificate_expiry_timestamp_seconds', 'When the certificate ends that a node was last issued.'),
    labelNames: ['node'],
    collect() {
      this.reset()
      for (const [node, notAfter] of readings.expiries()) this.set({ node }, notAfter / SECOND)
    },
  })
  return {
    decided({ metadata, spec }, { outcome, reason, message, details }) {
      decisions.inc({ outcome, reason })
      // As information, which is never dropped: each decision has its line.
      const said = outcome === 'denied' && { message }
      log('info', 'decision', { csr: metadata.name, requester: spec.username, outcome, reason, ...said, ...details })
      if (outcome !== 'denied') return
      const csr = { apiVersion: `${CSR_GROUP}/v1`, kind: 'CertificateSigningRequest', metadata }
      events.record(csr, { type: 'Warning', reason, message })
    },
    failed(csr, error) {
      failures.inc({ code: asCertletError(error).code })
      log('error', 'csr-failed', { csr, ...errorFields(error) })
    },
    rival(csr, { requester, rival }) {
      const outcome = rival?.type.toLowerCase() ?? ''
      rivals.inc({ outcome })
      log('warn', 'rival-approver', { csr, requester, outcome, reason: rival?.reason })
    },
  }
}
