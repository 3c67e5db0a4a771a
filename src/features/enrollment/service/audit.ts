import { Counter, Gauge, type Registry } from 'prom-client'
import { Refusal, type Route, type RouteRequest } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import type { Log } from '../../../core/service/log.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError } from '../../../lib/errors.js'
import type { SignedRoute } from '../protocol.js'
import type { RenewalSlots } from './renewal-slots.js'

/** A decision's line in the log, filled in as the decision is made. */
export interface Trail {
  node?: string
  attestor?: string
  subject?: string
  outcome?: 'issued' | 'confirmed' | 'checked'
  serial?: string
  names?: string[]
  clientCertificate?: boolean
  due?: string | undefined
  complaint?: string | undefined
  failure?: string | undefined
}

export type Decide = (call: RouteRequest, trail: Trail) => Promise<object>

/** Returns what makes a route of a decision, with one line in the log and one count for each call. */
export function auditor(log: Log, metrics: Registry): (route: SignedRoute, decide: Decide) => Route {
  const decisions = new Counter({
    name: 'certlet_enrollment_decisions_total',
    help: 'Decisions of the enrollment service.',
    labelNames: ['route', 'outcome', 'code'],
    registers: [metrics],
  })
  return (route, decide) => async (call) => {
    const trail: Trail = {}
    try {
      const answer = await decide(call, trail)
      decisions.inc({ route, outcome: trail.outcome ?? '', code: '' })
      log(trail.failure ? 'warn' : 'info', 'decision', { route, source: call.source, ...trail })
      return answer
    } catch (error) {
      const { code, message: reason } = asCertletError(error)
      const [level, outcome] =
        error instanceof Refusal ? (['warn', 'refused'] as const) : (['error', 'failed'] as const)
      decisions.inc({ route, outcome, code })
      log(level, 'decision', { route, source: call.source, ...trail, outcome, code, reason })
      throw error
    }
  }
}

export function addGauges(metrics: Registry, live: LiveFolder, places: RenewalSlots, maxRenewals: number): void {
  const gauge = (name: string, help: string) => ({ name: `certlet_enrollment_${name}`, help, registers: [metrics] })
  new Gauge(gauge('renewal_places', 'How many nodes may renew at one time.')).set(maxRenewals)
  new Gauge({
    ...gauge('renewal_places_in_use', 'Nodes that are renewing, settling, or failed a short while ago.'),
    collect() {
      this.set(places.inUse)
    },
  })
  new Gauge({
    ...gauge('certificate_expiry_timestamp_seconds', 'When the certificate ends that a node confirmed, or was given.'),
    labelNames: ['node'],
    async collect() {
      try {
        const { folder } = await live.current()
        folder.state.refresh()
        this.reset()
        for (const { name, managedBy } of folder.nodes) {
          const { current, pending } = folder.state.get(name).enrollment ?? {}
          const certificate = current ?? pending
          if (certificate && managedBy === 'agent') this.set({ node: name }, Date.parse(certificate.notAfter) / SECOND)
        }
      } catch {
        // A broken folder shows in /readyz. The last values stay, so that alerts on them go on working.
      }
    },
  })
}
