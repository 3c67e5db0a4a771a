import { CertletError } from '../errors.js'
import type { Applied, Change } from '../node/change.js'
import type { Facts } from '../node/facts.js'
import { halfDoneUpgrade } from '../node/guards.js'
import { pairAndMode } from '../node/pair-and-mode.js'
import { type Destination, PairChange } from '../node/pair-change.js'
import type { Sighting } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import { INTERRUPTED, proveInterrupted } from './interrupted.js'
import { type NodeResult, resultOf } from './result.js'
import type { Run } from './run.js'
import { guardEarlierPair } from './trust/client-guard.js'
import type { Visit } from './visit.js'

export interface Return extends Destination {
  /** The first step of the plan. */
  description: string
  force: boolean
  /** A change of mode, whose restart serves both. */
  along?: Change<Sighting> | undefined
}

/** Takes a node back to a pair that it already has. The outcome is `rolled-back` only if that is what happened. */
export async function returnTo(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  facts: Facts,
  to: Return,
): Promise<NodeResult> {
  const { name } = node.spec
  visit.warnings.push(...(await guardEarlierPair(run, node, facts, to)))
  const halfDone = to.force ? undefined : halfDoneUpgrade(facts)
  const pair = new PairChange(node, facts, to, !halfDone && !to.along)
  const change = to.along ? pairAndMode(pair, to.along) : pair
  const detail = halfDone && `not restarted: ${halfDone}`
  if (run.options.readOnly) return { name, outcome: 'not-started', detail, plan: [to.description, ...change.plan] }
  const proof = await proveInterrupted(node, visit, facts)
  const madeAlready = proof && (await visit.kubeletStaysUp(node))
  const applied: Applied<Sighting> = madeAlready ? { state: 'proven', proof } : await visit.apply(change)
  if (applied.state !== 'undone') {
    const result = resultOf(name, applied, 'rolled-back')
    // An error keeps the caller from giving up the way back.
    return { ...result, error: result.error ?? visit.cutShort, detail: madeAlready ? INTERRUPTED : detail }
  }
  const { code, message, hint } = applied.error
  return {
    name,
    outcome: 'failed',
    error: new CertletError(code, `${message}; it is on the same pair as before`, hint),
  }
}
