// Switches a kubelet to a new pair, or back to an earlier one.

import type { Applied, Change } from '../../core/node/apply-change.js'
import type { Facts } from '../../core/node/facts.js'
import { halfDoneUpgrade } from '../../core/node/guards.js'
import { type Destination, PairChange } from '../../core/node/pair-change.js'
import type { ServedCertificate } from '../../core/node/probe.js'
import type { KnownReloads } from '../../core/node/reloads.js'
import type { Prepared, RemoteNode } from '../../core/node/remote-node.js'
import type { Parameters } from '../../core/node/script.js'
import { INTERRUPTED, proveInterrupted } from '../../core/rollout/interrupted.js'
import { type NodeResult, resultOf, summarise } from '../../core/rollout/result.js'
import { CertletError } from '../../lib/errors.js'
import type { Chain } from '../../lib/x509/certificate.js'
import type { KubeletJob } from './renewal.js'

interface NewPair extends Pick<Prepared, 'facts' | 'generation'> {
  key: string | undefined
  chain: Chain
  restart: boolean
  /** For a command that changes several nodes. */
  reloads?: KnownReloads
}

/** Puts a certificate beside the key that `prepare` made, and moves the kubelet to that pair. */
export async function installPair(
  node: RemoteNode,
  { facts, generation, key, chain, restart, reloads }: NewPair,
  apply: (change: PairChange) => Promise<Applied<ServedCertificate>>,
): Promise<NodeResult> {
  const change = new PairChange(node, facts, { generation, chain, key, isNew: true }, restart, reloads)
  const applied = await apply(change).catch(async (error: unknown) => {
    // A script that did not get the lock could not remove the unused key.
    await node.discard(generation)
    throw error
  })
  const result = resultOf(node.spec.name, applied, 'rotated')
  // A node that was never recorded could not be restored later, so nothing of certlet's may stay on it.
  if (applied.state === 'undone' && !facts.current && !facts.installed.broken) await removeStore(node).catch(() => {})
  return result.error ? result : { ...result, certificate: summarise(chain[0]) }
}

/** Turns the pair back into plain files. The CA files stay, unless the parameters say otherwise. */
export async function removeStore(node: RemoteNode, caFiles: Parameters = {}): Promise<void> {
  const keep = { remove_bundle: false, remove_api_bundle: false, remove_requested: false, api_bundle_text: '' }
  await node.run({ entry: 'leave', uses: ['leave'] }, { ...keep, ...caFiles }, 2)
}

interface EarlierPair extends Destination {
  /** The first step of the plan. */
  description: string
  force: boolean
  /** A change of mode, whose restart serves both. */
  mode?: KubeletChange | undefined
}

/** Takes a node back to a pair that it already has. The outcome is `rolled-back` only if that is what happened. */
export async function returnToPair(job: KubeletJob, facts: Facts, to: EarlierPair): Promise<NodeResult> {
  const { context, node, task, clientGuard } = job
  const { name } = node.spec
  task.warnings.push(...(await clientGuard.checkEarlierPair(node, facts, to)))
  const halfDone = to.force ? undefined : halfDoneUpgrade(facts)
  const pair = new PairChange(node, facts, to, !halfDone && !to.mode, context.reloads)
  const change = to.mode ? pairAndMode(pair, to.mode) : pair
  const detail = halfDone && `not restarted: ${halfDone}`
  if (context.dryRun) return { name, outcome: 'not-started', detail, plan: [to.description, ...change.plan] }
  const proof = await proveInterrupted(node, task, facts)
  const isDone = proof && (await task.kubeletStaysUp(node))
  const applied: Applied<ServedCertificate> = isDone ? { state: 'proven', proof } : await task.apply(change)
  if (applied.state !== 'undone') {
    const result = resultOf(name, applied, 'rolled-back')
    // With an error, the caller keeps the node's entry and its stored pairs.
    return { ...result, error: result.error ?? task.cutShort, detail: isDone ? INTERRUPTED : detail }
  }
  const { code, message, hint } = applied.error
  const error = new CertletError(code, `${message}; it is on the same pair as before`, hint)
  return { name, outcome: 'failed', error }
}

export type KubeletChange = Change<ServedCertificate>

/** A new pair and a new mode as one transaction with one restart, which is the mode's. The pair must ask for none. */
export function pairAndMode(pair: KubeletChange, mode: KubeletChange): KubeletChange {
  const [first, second] = [pair.transaction, mode.transaction]
  return {
    node: mode.node,
    plan: mode.plan,
    mark: pair.mark,
    wasDown: mode.wasDown,
    transaction: {
      ...second,
      shell: { ...second.shell, uses: [...(first.shell.uses ?? []), ...(second.shell.uses ?? [])] },
      parameters: { ...first.parameters, ...second.parameters },
      expect: [...(first.expect ?? []), ...(second.expect ?? [])],
      files: [...first.files, ...second.files],
    },
    beforeApply: async () => mode.beforeApply?.(),
    async prove(report) {
      const served = await mode.prove(report)
      return mode.mark === 'files' ? pair.prove(report) : served
    },
    proveReverted: (report) => mode.proveReverted(report),
    explain: (failure) => mode.explain?.(failure),
    stuck: (file) => (file.backup ? mode : pair).stuck(file),
  }
}
