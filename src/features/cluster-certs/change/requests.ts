// The request with which each login is tried.
import type { ShellCall } from '../../../core/node/transaction.js'
import { componentOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { kubeletAddressOf } from './components.js'
import type { Scope } from './probe.js'

/** A request that the leaf's peer answers only after a login. None needs etcd's quorum. */
export function requestWith(pki: NodePki, leaf: Leaf, { kubeletPort }: Scope): ShellCall | undefined {
  const api = componentOf(pki, 'kube-apiserver')
  const etcd = componentOf(pki, 'etcd')
  const firstOf = (flag: string): string | undefined => api?.flags.get(flag)?.split(',')[0]
  const get = (address: string | undefined, path: string): ShellCall | undefined =>
    address ? ['answers', address, path] : undefined
  switch (leaf.name) {
    case 'apiserver':
    case 'etcd-server':
      return undefined
    case 'etcd-peer':
      return get(etcd?.peerAddress, '/version')
    case 'etcd-healthcheck-client':
    case 'apiserver-etcd-client':
      return get(etcd?.address ?? addressOf(firstOf('etcd-servers')), '/version')
    case 'apiserver-kubelet-client':
      return get(kubeletAddressOf(pki, kubeletPort), '/healthz')
    case 'front-proxy-client': {
      const header = `${firstOf('requestheader-username-headers') ?? 'X-Remote-User'}: certlet`
      return api && ['answers_with', header, api.address, '/api']
    }
    default:
      return get(apiAddressOf(pki, leaf), '/api')
  }
}

/** A control plane's own API server, since the endpoint may lead to another that is not renewed yet. */
export function apiAddressOf(pki: NodePki, { server }: Leaf): string | undefined {
  return componentOf(pki, 'kube-apiserver')?.address ?? addressOf(server)
}

function addressOf(text: string | undefined): string | undefined {
  const url = text && URL.canParse(text) ? new URL(text) : undefined
  return url?.protocol === 'https:' ? `${url.hostname}:${url.port || 443}` : undefined
}
