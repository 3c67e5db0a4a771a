import type { RemoteNode } from '../../../core/node/remote-node.js'
import { commandOf } from '../../../core/node/transaction.js'
import { CertletError } from '../../../lib/errors.js'
import { pollUntil } from '../../../lib/poll.js'
import { componentOf } from '../lookup.js'
import type { NodePki } from '../model.js'
import { etcdParameters } from './components.js'
import etcdSizeSource from './etcd-size.sh?raw'
import { apiReadyCall } from './probes.js'
import { READ_THE_LOGS } from './proof.js'
import { PROBE_SHELL } from './shell.js'

const POLL_MS = 500

/** Asks this control plane's own API server. */
export async function isApiReady(node: RemoteNode, pki: NodePki): Promise<boolean> {
  const api = componentOf(pki, 'kube-apiserver')
  if (!api) return false
  const script = { ...PROBE_SHELL, entry: 'emit_api_readiness' }
  return (await node.run(script, { api_probe: commandOf([apiReadyCall(pki, api)]) })).text('api') === 'ready'
}

/** A scheduler or a controller manager cannot start without its API server. */
export async function requireReadyApi(node: RemoteNode, pki: NodePki): Promise<void> {
  const polling = { timeoutMs: node.options.timeoutMs, intervalMs: POLL_MS }
  if (await pollUntil(() => isApiReady(node, pki), Boolean, polling)) return
  const cause =
    'its API server is not ready, though its certificates are valid, so what is restarted would not come back'
  throw new CertletError('api-not-ready', cause, `Repair etcd or the API server first. ${READ_THE_LOGS}`)
}

/** The number of etcd's voting members, if this control plane's member answers. */
export async function etcdSize(node: RemoteNode, pki: NodePki): Promise<number | undefined> {
  const script = { ...PROBE_SHELL, sources: [...PROBE_SHELL.sources, etcdSizeSource], entry: 'emit_etcd_size' }
  const reply = await node.run(script, etcdParameters(pki))
  return Number(reply.text('etcd-size')) || undefined
}
