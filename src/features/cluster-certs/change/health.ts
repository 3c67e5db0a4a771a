import type { RemoteNode } from '../../../core/node/remote-node.js'
import { commandOf } from '../../../core/node/transaction.js'
import type { NodePki } from '../model.js'
import { componentOf, etcdParameters } from './components.js'
import { apiReadyCall } from './probes.js'
import { PROBE_SHELL } from './shell.js'

export interface Health {
  /** Of this control plane's own API server. */
  isApiReady: boolean
  /** Voting members. Undefined if the node has no etcd, or that does not answer. Without a quorum, none is healthy. */
  etcd: { members: number; healthy: number } | undefined
}

export async function readHealth(node: RemoteNode, pki: NodePki): Promise<Health> {
  const api = componentOf(pki, 'kube-apiserver')
  const parameters = { ...etcdParameters(pki), api_probe: commandOf([api ? apiReadyCall(pki, api) : ['false']]) }
  const reply = await node.run({ ...PROBE_SHELL, entry: 'read_health' }, parameters)
  const [, members, healthy] = /^(\d{1,3}) (\d{1,3})$/.exec(reply.text('etcd') ?? '') ?? []
  return {
    isApiReady: reply.text('api') === 'ready',
    etcd: members ? { members: Number(members), healthy: Number(healthy) } : undefined,
  }
}
