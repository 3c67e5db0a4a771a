import type { NodeMemory } from '../cluster/model.js'
import type { Facts } from '../node/facts.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { Certificate } from '../x509/certificate.js'
import type { Run } from './run.js'

/** Holds a certificate's names beside the node's present ones, before it is issued, so that no other node gets them. */
export async function reserveNames(run: Run, node: RemoteNode, names: readonly string[]): Promise<void> {
  const { name } = node.spec
  const sans = [...new Set([...run.holders.of(name), ...names])]
  run.holders.set(name, sans)
  // A first bootstrap writes nothing until it has succeeded.
  if (!run.folder.find(name)) return
  const { pin = node.transport.identity } = run.folder.memory.get(name)
  await run.folder.memory.update(name, { sans, pin })
}

export async function rememberMachine(run: Run, node: RemoteNode, facts: Facts): Promise<void> {
  const { kubeletVersion = facts.kubelet.version, sans = facts.installed.chain[0]?.sans } = run.folder.memory.get(
    node.spec.name,
  )
  await run.folder.memory.update(node.spec.name, { ...machine(run, node), kubeletVersion, sans })
}

/** Until a new pair is served, the node holds the old one's names too. */
export async function rememberPair(
  run: Run,
  node: RemoteNode,
  facts: Facts,
  leaf: Certificate,
  served: boolean,
): Promise<void> {
  const { name } = node.spec
  const sans = [...new Set([...(served || !facts.listener ? [] : run.holders.of(name)), ...leaf.sans])]
  run.holders.set(name, sans)
  await run.folder.memory.update(name, {
    ...machine(run, node),
    sans,
    kubeletVersion: facts.kubelet.version,
    awaitingRestart: served ? undefined : leaf.serial,
  })
}

function machine(run: Run, node: RemoteNode): NodeMemory {
  return {
    pin: node.transport.identity,
    target: node.spec.target,
    address: run.addressOf(node),
    nodeAddresses: run.nodeAddresses(node.spec.name),
  }
}
