import type { Applied } from '../node/change.js'
import { PairChange } from '../node/pair-change.js'
import type { Sighting } from '../node/probe.js'
import type { Prepared, RemoteNode } from '../node/remote-node.js'
import type { Certificate } from '../x509/certificate.js'
import { removeStore } from './restore.js'
import { type NodeResult, resultOf, summarise } from './result.js'

export interface NewPair extends Pick<Prepared, 'facts' | 'generation'> {
  key: string | undefined
  chain: readonly [Certificate, ...Certificate[]]
  restart: boolean
}

/** Puts a certificate beside the key that `prepare` made, and moves the kubelet to that pair. */
export async function installPair(
  node: RemoteNode,
  { facts, generation, key, chain, restart }: NewPair,
  apply: (change: PairChange) => Promise<Applied<Sighting>>,
): Promise<NodeResult> {
  const applied = await apply(new PairChange(node, facts, { generation, chain, key, isNew: true }, restart))
  const result = resultOf(node.spec.name, applied, 'rotated')
  // A node that was never recorded could not be told to leave later.
  if (applied.state === 'undone' && !facts.current && !facts.installed.broken) await removeStore(node).catch(() => {})
  return result.error ? result : { ...result, certificate: summarise(chain[0]) }
}
