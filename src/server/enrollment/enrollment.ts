import type { Registry } from 'prom-client'
import { type ChallengeAnswer, ROUTES } from '../../agent/protocol.js'
import { formatDuration } from '../../duration.js'
import type { Attestor } from '../attestors/attestor.js'
import type { LiveFolder } from '../live-folder.js'
import type { Log } from '../log.js'
import type { Route } from '../route.js'
import { addGauges, auditor } from './audit.js'
import type { ClientIssuer } from './client-issuer.js'
import { Desk } from './desk.js'
import { Admission } from './enroll.js'
import { Names } from './names.js'
import { Places } from './places.js'
import { Renewals } from './renewal.js'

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
  const desk = new Desk(live, folder, new Names(folder, allowCidrs), log)
  await desk.look()
  const places = new Places(maxRenewals, settleMs)
  // A restart of the service must not free the places of renewals that have not been confirmed.
  for (const { name } of folder.nodes) {
    const { current, pending } = folder.memory.get(name).enrollment ?? {}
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
