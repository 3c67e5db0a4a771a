// Chooses what proves a change. The functions that these probes call are in probes.sh.
import type { ShellCall } from '../../../core/node/transaction.js'
import { isAddress } from '../../../lib/x509/names.js'
import { componentOf, leafOf } from '../lookup.js'
import type { Component, Leaf, LeafName, NodePki } from '../model.js'
import { caProbes, chainCalls } from './ca-probes.js'
import { etcdClientOf, isStaticPod, loginWords, SHELL_NAMES, useLogin } from './components.js'
import type { Probe, Scope } from './probe.js'
import { apiAddressOf, requestWith } from './requests.js'

const NODE_USER = /(?:^|, )CN=system:node:([a-z0-9.-]+)(?:$|, )/

export function probesFor(pki: NodePki, scope: Scope): Probe[] {
  const leaves = pki.leaves.filter(({ name }) => scope.leaves.includes(name))
  return [
    ...caProbes(pki, scope),
    ...leaves.flatMap((leaf) => [...handshakeProbe(pki, leaf, scope), ...loginProbe(pki, leaf, scope)]),
    ...(scope.leaves.includes('apiserver-kubelet-client') ? kubeletRequestProbe(pki) : []),
    ...pki.components.flatMap((component) => healthProbes(pki, component)),
    ...(scope.restarts.includes('kubelet') ? kubeletProbe(pki) : []),
  ]
}

/** These may fail for good in a cluster that works: one that has no front proxy, or does not reach its kubelets. */
const NOT_VITAL = ['login_front_proxy_client', 'login_apiserver_kubelet_client', 'request_kubelet']

/** Whether a repair has failed if this probe does. */
export const isVital = ({ name }: Probe): boolean => !NOT_VITAL.includes(name)

export const apiReadyCall = (pki: NodePki, { address }: Component): ShellCall => [
  'api_is_ready',
  address,
  ...loginWords(leafOf(pki, 'apiserver-kubelet-client', 'admin.conf')),
]

const shellNameOf = ({ name }: Leaf): string => name.replace(/[.-]/g, '_')

function handshakeProbe(pki: NodePki, leaf: Leaf, scope: Scope): Probe[] {
  const addresses: Partial<Record<LeafName, string | undefined>> = {
    apiserver: componentOf(pki, 'kube-apiserver')?.address,
    'etcd-server': componentOf(pki, 'etcd')?.address,
    'etcd-peer': componentOf(pki, 'etcd')?.peerAddress,
  }
  const address = addresses[leaf.name]
  if (!address || leaf.storage.kind !== 'files') return []
  const call: ShellCall = ['serves', leaf.storage.certificatePath, address]
  // A client that dials an address sends no name, and so gets the certificate of the first handshake.
  const sent = scope.names
    .filter((name) => !isAddress(name))
    .map((name): ShellCall => [...call, name.replace('*', 'any')])
  const calls = leaf.name === 'apiserver' ? [call, ...sent, ...chainCalls(pki, address, scope)] : [call]
  return [{ name: `serves_${shellNameOf(leaf)}`, what: `the handshake with ${leaf.name}`, kind: 'handshake', calls }]
}

function loginProbe(pki: NodePki, leaf: Leaf, scope: Scope): Probe[] {
  const request = requestWith(pki, leaf, scope)
  if (!request) return []
  const calls = [useLogin(leaf), request]
  return [{ name: `login_${shellNameOf(leaf)}`, what: `the login with ${leaf.name}`, kind: 'login', calls }]
}

function nodeNameOf(pki: NodePki): string | undefined {
  return NODE_USER.exec(leafOf(pki, 'kubelet.conf')?.chain[0]?.subject ?? '')?.[1]
}

function kubeletRequestProbe(pki: NodePki): Probe[] {
  const api = componentOf(pki, 'kube-apiserver')
  const nodeName = nodeNameOf(pki)
  if (!api || !nodeName) return []
  const login = useLogin(leafOf(pki, 'apiserver-kubelet-client'))
  const calls: ShellCall[] = [login, ['api_reaches_kubelet', api.address, nodeName]]
  return [{ name: 'request_kubelet', what: 'a request through the API server to the kubelet', kind: 'request', calls }]
}

function kubeletProbe(pki: NodePki): Probe[] {
  const login = leafOf(pki, 'kubelet.conf')
  const address = login && apiAddressOf(pki, login)
  const nodeName = nodeNameOf(pki)
  if (!address || !nodeName) return []
  const calls: ShellCall[] = [useLogin(login), ['kubelet_reaches_api', address, nodeName]]
  return [{ name: 'healthy_kubelet', what: "the kubelet's contact with the API", kind: 'health', calls }]
}

function healthProbes(pki: NodePki, component: Component): Probe[] {
  const { name } = component
  const word = SHELL_NAMES[name]
  const healthy: Probe = {
    name: `healthy_${word}`,
    what: `the health check of ${name}`,
    kind: 'health',
    calls: healthCalls(pki, component),
  }
  if (!isStaticPod(component)) return [healthy]
  return [{ name: `running_${word}`, what: name, kind: 'health', calls: [['is_running', word]] }, healthy]
}

function healthCalls(pki: NodePki, component: Component): ShellCall[] {
  if (component.name === 'kube-apiserver') return [apiReadyCall(pki, component)]
  if (component.name === 'etcd') return [useLogin(etcdClientOf(pki)), ['answers', component.address, '/health']]
  return [useLogin(undefined), ['answers', component.address, '/healthz']]
}
