import type { Applied } from '../../core/node/apply-change.js'
import { PairChange } from '../../core/node/pair-change.js'
import type { ServedCertificate } from '../../core/node/probe.js'
import type { Prepared, RemoteNode } from '../../core/node/remote-node.js'
import type { Parameters } from '../../core/node/script.js'
import { type NodeResult, resultOf, summarise } from '../../core/rollout/result.js'
import type { Chain } from '../../lib/x509/certificate.js'

export interface NewPair extends Pick<Prepared, 'facts' | 'generation'> {
  key: string | undefined
  chain: Chain
  restart: boolean
}

/** Puts a certificate beside the key that `prepare` made, and moves the kubelet to that pair. */
export async function installPair(
  node: RemoteNode,
  { facts, generation, key, chain, restart }: NewPair,
  apply: (change: PairChange) => Promise<Applied<ServedCertificate>>,
): Promise<NodeResult> {
  const applied = await apply(new PairChange(node, facts, { generation, chain, key, isNew: true }, restart)).catch(
    async (error: unknown) => {
      // A script that did not get the lock could not remove the unused key.
      await node.discard(generation)
      throw error
    },
  )
  const result = resultOf(node.spec.name, applied, 'rotated')
  // A node that was never recorded could not be told to leave later.
  if (applied.state === 'undone' && !facts.current && !facts.installed.broken) await removeStore(node).catch(() => {})
  return result.error ? result : { ...result, certificate: summarise(chain[0]) }
}

/** Turns the pair back into plain files. The CA files stay, unless the parameters say otherwise. */
export async function removeStore(node: RemoteNode, caFiles: Parameters = {}): Promise<void> {
  const keep = { remove_bundle: false, remove_api_bundle: false, remove_requested: false, api_bundle_text: '' }
  await node.run({ entry: 'leave', uses: ['leave'] }, { ...keep, ...caFiles }, 2)
}
