// The pairs that a node's last renewal replaced. previous.sh describes how they are stored.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeScript } from '../../../core/node/script.js'
import type { ShellCall } from '../../../core/node/transaction.js'
import { namesOf } from '../../../lib/collections.js'
import { type Certificate, matchesKey, toPem } from '../../../lib/x509/certificate.js'
import type { Leaf, NodePki, Replacement } from '../model.js'
import source from './previous.sh?raw'

const READ_PREVIOUS: NodeScript = { entry: 'emit_previous', sources: [source] }

/** A leaf's earlier pair, as the node reports it. */
export interface PreviousPair {
  leaf: Leaf
  chain: Certificate[]
  keyPath: string
  /** Undefined on a node without openssl. */
  keyMatches: boolean | undefined
  /** The fingerprint of the certificate that took its place. */
  replacedBy: string
}

export const isPreviousKey = (path: string): boolean => /\/certlet\/previous\/[^/]+$/.test(path)

/** `number` is the one under which the transaction's `expect` has read the leaf's key. */
export function keepPrevious({ leaf, chain }: Replacement, number: number): ShellCall[] {
  if (leaf.chain.length === 0) return []
  return [['keep_previous', number, leaf.name, `replaced-by ${chain[0].fingerprint}\n${toPem(leaf.chain)}`]]
}

export async function readPrevious(node: RemoteNode, { leaves }: NodePki): Promise<PreviousPair[]> {
  const reply = await node.run(READ_PREVIOUS, { names: namesOf(leaves).join(' ') })
  return leaves.flatMap((leaf) => {
    const about = reply.about(leaf.name)
    const replacedBy = about.text('replaced-by')
    if (replacedBy === undefined) return []
    const chain = about.certificates('chain')
    const key = about.publicKey('public-key')
    const keyMatches = key === undefined ? undefined : Boolean(key && chain[0] && matchesKey(chain[0], key))
    const keyPath = `${node.settings.apiServerPkiDir}/certlet/previous/${leaf.name}.pem`
    return [{ leaf, chain, keyPath, keyMatches, replacedBy }]
  })
}
