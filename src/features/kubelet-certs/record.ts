import type { Context } from '../../core/context/context.js'
import type { NodeState } from '../../core/folder/model.js'
import type { Facts } from '../../core/node/facts.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { Certificate } from '../../lib/x509/certificate.js'

/** Reserves the names before the certificate is issued, so that no other node gets them. */
export async function reserveNames(context: Context, node: RemoteNode, names: readonly string[]): Promise<void> {
  const { name } = node.spec
  const sans = [...new Set([...context.sans.owners.of(name), ...names])]
  context.sans.owners.set(name, sans)
  // A first bootstrap writes nothing until it has succeeded.
  if (!context.folder.find(name)) return
  const { pin = node.transport.identity } = context.folder.state.get(name)
  await context.folder.state.update(name, { sans, pin })
}

export async function rememberMachine(context: Context, node: RemoteNode, facts: Facts): Promise<void> {
  const { kubeletVersion = facts.kubelet.version, sans = facts.installed.chain[0]?.sans } = context.folder.state.get(
    node.spec.name,
  )
  await context.folder.state.update(node.spec.name, { ...machine(context, node), kubeletVersion, sans })
}

/** Until a new pair is served, the node holds the old one's names too. */
export async function rememberPair(
  context: Context,
  node: RemoteNode,
  facts: Facts,
  leaf: Certificate,
  served: boolean,
): Promise<void> {
  const { name } = node.spec
  const sans = [...new Set([...(served || !facts.listener ? [] : context.sans.owners.of(name)), ...leaf.sans])]
  context.sans.owners.set(name, sans)
  await context.folder.state.update(name, {
    ...machine(context, node),
    sans,
    kubeletVersion: facts.kubelet.version,
    awaitingRestart: served ? undefined : leaf.serial,
  })
}

function machine(context: Context, node: RemoteNode): NodeState {
  return {
    pin: node.transport.identity,
    target: node.spec.target,
    address: context.sans.addressOf(node),
    nodeAddresses: context.sans.nodeAddresses(node.spec.name),
  }
}
