import type { Registry } from 'prom-client'
import type { Route } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import type { Log } from '../../../core/service/log.js'
import { formatDuration } from '../../../lib/duration.js'
import type { Attestor } from '../attestors/attestor.js'
import { type ChallengeAnswer, ROUTES } from '../protocol.js'
import { addGauges, auditor } from './audit.js'
import type { ClientIssuer } from './client-issuer.js'
import { EnrollmentContext } from './context.js'
import { Admission } from './enroll.js'
import { Names } from './names.js'
import { Renewals } from './renewal.js'
import { RenewalSlots } from './renewal-slots.js'

export interface EnrollmentOptions {
  live: LiveFolder
  attestors: Attestor[]
  /** How many nodes may renew at one time. */
  maxRenewals: number
  /** How long a node keeps its place after it has confirmed its new certificate. */
  settleMs: number
  /** Where a node's word on its addresses is believed. */
  allowCidrs: string[]
  clients: ClientIssuer | undefined
  log: Log
  metrics: Registry
}

export interface EnrollmentService {
  /** By path. */
  routes: Record<string, Route>
  /** For /configz. */
  describe(): object
}

export async function openEnrollment(options: EnrollmentOptions): Promise<EnrollmentService> {
  const { live, attestors, maxRenewals, settleMs, allowCidrs, clients, log, metrics } = options
  const { folder } = await live.current()
  const desk = new EnrollmentContext(live, folder, new Names(folder, allowCidrs), log)
  await desk.look()
  const places = new RenewalSlots(maxRenewals, settleMs)
  // A restart of the service must not free the places of renewals that have not been confirmed.
  for (const { name } of folder.nodes) {
    const { current, pending } = folder.state.get(name).enrollment ?? {}
    if (current && pending) places.restore(name, Date.parse(pending.issuedAt))
  }
  const admission = new Admission(desk, attestors, clients)
  const renewals = new Renewals(desk, places)
  const audited = auditor(log, metrics)
  addGauges(metrics, live, places, maxRenewals)
  return {
    routes: {
      async [ROUTES.challenge](): Promise<ChallengeAnswer> {
        const now = await live.current()
        return { challenge: desk.challenges.make(), keyType: now.folder.settings.keyType, bundle: now.bundlePem }
      },
      [ROUTES.enroll]: audited('enroll', (call, trail) => admission.enroll(call, trail)),
      [ROUTES.check]: audited('check', (call, trail) => renewals.check(call, trail)),
      [ROUTES.renew]: audited('renew', (call, trail) => renewals.renew(call, trail)),
    },
    describe: () => ({
      attestors: Object.fromEntries(attestors.map((attestor) => [attestor.name, attestor.describe()])),
      maxRenewals,
      settle: formatDuration(settleMs),
      allowCidrs,
      clientCertificates: clients !== undefined,
    }),
  }
}
