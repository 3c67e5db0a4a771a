import type { Facts } from '../node/facts.js'
import { handshakeIfListening, type ServedCertificate, servesChain } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { NodeTask } from './node-task.js'

export const INTERRUPTED = 'the interrupted run made the change'

/** The proof that a node took the change which an interrupted run had begun, so that it need not restart again. */
export async function proveInterrupted(
  node: RemoteNode,
  task: NodeTask,
  facts: Facts,
): Promise<ServedCertificate | undefined> {
  if (!facts.current || facts.current !== task.interrupted || facts.installed.broken) return undefined
  const served = await handshakeIfListening(node, facts)
  return served && servesChain(served, facts.installed.chain) ? served : undefined
}
