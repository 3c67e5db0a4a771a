import type { ZodMiniType } from 'zod/mini'
import { Refusal, type Route } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import type { Fields } from '../../../core/service/log.js'
import type { Metrics, NodeExpiry } from '../../../core/service/metrics.js'
import { formatDuration } from '../../../lib/duration.js'
import { asCertletError } from '../../../lib/errors.js'
import {
  type ChallengeAnswer,
  checkPayload,
  enrollPayload,
  ROUTES,
  renewPayload,
  type SignedRoute,
} from '../protocol.js'
import { EnrollmentContext, type EnrollmentOptions } from './context.js'
import { handleEnroll } from './enroll.js'
import { handleCheck, handleRenew } from './renewal.js'
import { readSignedRequest, type SignedRequest } from './requests.js'

/** The enrollment service's routes, with their audit log and metrics. */
export async function openEnrollment(options: EnrollmentOptions, metrics: Metrics) {
  const { live, attestors, maxRenewals, settleMs, allowCidrs, clients, log } = options
  const { folder } = await live.current()
  const context = new EnrollmentContext(options, folder)
  await context.refresh()
  // A restart of the service must not free the slots of renewals that have not been confirmed.
  for (const { name } of folder.nodes) {
    const { current, pending } = folder.state.get(name).enrollment ?? {}
    if (current && pending) context.slots.restore(name, Date.parse(pending.issuedAt))
  }
  const decisions = metrics.counter(
    'decisions_total',
    'Decisions of the enrollment service.',
    'route',
    'outcome',
    'code',
  )
  metrics.gauge('renewal_places', 'How many nodes may renew at one time.', () => maxRenewals)
  metrics.gauge(
    'renewal_places_in_use',
    'Nodes that are renewing, settling, or just failed.',
    () => context.slots.inUse,
  )
  metrics.nodeExpiryGauge('When the certificate that a node confirmed, or was given, expires.', () => expiries(live))

  /** Logs and counts each request once. */
  function audited<Payload extends { name: string }>(
    route: SignedRoute,
    schema: ZodMiniType<Payload>,
    handle: (context: EnrollmentContext, request: SignedRequest<Payload>) => Promise<object>,
  ): Route {
    return async (request) => {
      let audit: Fields = {}
      try {
        const signed = readSignedRequest(route, schema, request)
        audit = signed.audit
        const answer = await handle(context, signed)
        decisions.inc({ route, outcome: String(audit.outcome), code: '' })
        log(audit.failure ? 'warn' : 'info', 'decision', { route, source: request.source, ...audit })
        return answer
      } catch (error) {
        const { code, message: reason } = asCertletError(error)
        const outcome = error instanceof Refusal ? 'refused' : 'failed'
        decisions.inc({ route, outcome, code })
        const fields = { route, source: request.source, ...audit, outcome, code, reason }
        log(outcome === 'refused' ? 'warn' : 'error', 'decision', fields)
        throw error
      }
    }
  }

  return {
    routes: {
      async [ROUTES.challenge](): Promise<ChallengeAnswer> {
        const { folder, bundlePem } = await live.current()
        return { challenge: context.challenges.make(), keyType: folder.settings.keyType, bundle: bundlePem }
      },
      [ROUTES.enroll]: audited('enroll', enrollPayload, handleEnroll),
      [ROUTES.check]: audited('check', checkPayload, handleCheck),
      [ROUTES.renew]: audited('renew', renewPayload, handleRenew),
    },
    describe: () => ({
      attestors: Object.fromEntries(attestors.map((attestor) => [attestor.name, attestor.settings ?? {}])),
      maxRenewals,
      settle: formatDuration(settleMs),
      allowCidrs,
      clientCertificates: clients !== undefined,
    }),
  }
}

async function expiries(live: LiveFolder): Promise<NodeExpiry[]> {
  const { folder } = await live.current()
  folder.state.refresh()
  return folder.nodes.flatMap(({ name, managedBy }): NodeExpiry[] => {
    const { current, pending } = folder.state.get(name).enrollment ?? {}
    const certificate = current ?? pending
    return certificate && managedBy === 'agent' ? [[name, Date.parse(certificate.notAfter)]] : []
  })
}
