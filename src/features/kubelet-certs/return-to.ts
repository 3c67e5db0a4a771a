import type { Context } from '../../core/context/context.js'
import type { Applied, Change } from '../../core/node/apply-change.js'
import type { Facts } from '../../core/node/facts.js'
import { halfDoneUpgrade } from '../../core/node/guards.js'
import { type Destination, PairChange } from '../../core/node/pair-change.js'
import type { ServedCertificate } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { INTERRUPTED, proveInterrupted } from '../../core/rollout/interrupted.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import { type NodeResult, resultOf } from '../../core/rollout/result.js'
import { CertletError } from '../../lib/errors.js'
import type { ClientGuard } from '../trust/index.js'
import { pairAndMode } from './mode/pair-and-mode.js'

export interface Return extends Destination {
  /** The first step of the plan. */
  description: string
  force: boolean
  clientGuard: ClientGuard
  /** A change of mode, whose restart serves both. */
  along?: Change<ServedCertificate> | undefined
}

/** Takes a node back to a pair that it already has. The outcome is `rolled-back` only if that is what happened. */
export async function returnTo(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: Facts,
  to: Return,
): Promise<NodeResult> {
  const { name } = node.spec
  task.warnings.push(...(await to.clientGuard.checkEarlierPair(node, facts, to)))
  const halfDone = to.force ? undefined : halfDoneUpgrade(facts)
  const pair = new PairChange(node, facts, to, !halfDone && !to.along)
  const change = to.along ? pairAndMode(pair, to.along) : pair
  const detail = halfDone && `not restarted: ${halfDone}`
  if (context.dryRun) return { name, outcome: 'not-started', detail, plan: [to.description, ...change.plan] }
  const proof = await proveInterrupted(node, task, facts)
  const madeAlready = proof && (await task.kubeletStaysUp(node))
  const applied: Applied<ServedCertificate> = madeAlready ? { state: 'proven', proof } : await task.apply(change)
  if (applied.state !== 'undone') {
    const result = resultOf(name, applied, 'rolled-back')
    // An error keeps the caller from giving up the way back.
    return { ...result, error: result.error ?? task.cutShort, detail: madeAlready ? INTERRUPTED : detail }
  }
  const { code, message, hint } = applied.error
  return {
    name,
    outcome: 'failed',
    error: new CertletError(code, `${message}; it is on the same pair as before`, hint),
  }
}
