import { randomUUID } from 'node:crypto'
import { CLUSTER_INFO } from '../../../lib/kube/cluster.js'
import { embedded } from '../../../lib/kube/kubeconfig-text.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, type KubeObject } from '../../../lib/kube/object.js'
import type { ApiServer } from './api-server.js'
import { isAccepted, SERVICE_ADDRESS, splitBundle } from './certificates.js'
import { PKI, toYaml } from './files.js'
import { failure, type Reply, type Request } from './http.js'
import type { Member } from './member.js'

export const KUBEADM_CONFIG = configMapPath(KUBE_SYSTEM, 'kubeadm-config')
export const EXTENSION_AUTHENTICATION = configMapPath(KUBE_SYSTEM, 'extension-apiserver-authentication')
const EMPTY_LIST = /\/(pods|secrets|certificatesigningrequests|(cluster)?rolebindings)$/
const NODE = /^\/api\/v1\/nodes\/([^/]+)(\/proxy\/)?/
const LEASE = /^\/apis\/coordination\.k8s\.io\/v1\/namespaces\/[^/]+\/leases\/([^/]+)$/
const NOT_FOUND = failure(404, 'the server could not find the requested resource')
const listOf = (items: object[]): Reply => [200, { metadata: {}, items }]

/** The objects that a cluster's API servers share. Nodes and Leases follow from what runs. */
export class ClusterObjects {
  /** By path. They can be read and replaced. */
  readonly stored = new Map<string, KubeObject>()
  private version = 0
  private rootCas = ''

  constructor(private readonly members: readonly Member[]) {}

  install(first: ApiServer): void {
    this.rootCas = first.clientCas
    const ClusterConfiguration = toYaml({
      apiServer: {},
      apiVersion: 'kubeadm.k8s.io/v1beta4',
      certificatesDir: PKI,
      controlPlaneEndpoint: new URL(first.url).host,
      kind: 'ClusterConfiguration',
      kubernetesVersion: 'v1.34.3',
      networking: { dnsDomain: 'cluster.local', serviceSubnet: '10.96.0.0/16' },
    })
    const add = (path: string, fields: object) =>
      this.save(path, { metadata: { name: path.replace(/.*\//, ''), uid: randomUUID() }, ...fields })
    add(KUBEADM_CONFIG, { apiVersion: 'v1', kind: 'ConfigMap', data: { ClusterConfiguration } })
    const cluster = { 'certificate-authority-data': embedded(first.clientCas), server: first.url }
    add(CLUSTER_INFO, { data: { kubeconfig: toYaml({ clusters: [{ cluster, name: '' }], kind: 'Config' }) } })
    add(EXTENSION_AUTHENTICATION, { data: {} })
    add(`/api/v1/namespaces/${KUBE_SYSTEM}`, {})
    add('/api/v1/namespaces/default/services/kubernetes', { spec: { clusterIPs: [SERVICE_ADDRESS] } })
  }

  /** `via` is the control plane whose API server was asked. */
  answer(request: Request, via: Member): Reply {
    const { method, path } = request
    if (method === 'PUT') return this.replace(request)
    if (method === 'DELETE' && !this.stored.has(path)) return NOT_FOUND
    if (method !== 'GET') return failure(405, 'a sandbox cluster cannot do that')
    if (path === EXTENSION_AUTHENTICATION) this.addClientCas()
    if (EMPTY_LIST.test(path)) return listOf([])
    if (path === '/api/v1/configmaps') return listOf(this.rootCaCopies())
    if (path === '/api/v1/nodes') return listOf(this.members.map(nodeOf))
    const [, name, isProxied] = NODE.exec(path) ?? []
    const member = this.members.find((each) => each.name === name)
    if (member && isProxied) return proxyToKubelet(via, member)
    const found = this.stored.get(path) ?? (member ? nodeOf(member) : this.lease(LEASE.exec(path)?.[1]))
    return found ? [200, found] : NOT_FOUND
  }

  /** Each API server adds its own CAs, and removes none. */
  private addClientCas(): void {
    const { data = {} } = this.stored.get(EXTENSION_AUTHENTICATION) as ConfigMap
    const add = (key: string, cas: string) => {
      data[key] = [...new Set(splitBundle(`${data[key] ?? ''}${cas}`))].join('')
    }
    for (const { apiServer } of this.members.flatMap((member) => member.controlPlane ?? [])) {
      add('client-ca-file', apiServer.clientCas)
      add('requestheader-client-ca-file', apiServer.frontProxyCas)
    }
  }

  /** The leading controller manager publishes the CA file as it was at its start. */
  private rootCaCopies(): object[] {
    const leader = this.members.map((member) => member.controlPlane?.controllerManager).find((pod) => pod?.pid)
    this.rootCas = leader?.rootCas ?? this.rootCas
    return [{ metadata: { name: 'kube-root-ca.crt', namespace: KUBE_SYSTEM }, data: { 'ca.crt': this.rootCas } }]
  }

  private replace({ path, query, body }: Request): Reply {
    const object: KubeObject = JSON.parse(body)
    const version = this.stored.get(path)?.metadata.resourceVersion
    if (version === undefined) return NOT_FOUND
    if (object.metadata.resourceVersion !== version) return failure(409, 'the object has been modified')
    return [200, query.has('dryRun') ? object : this.save(path, object)]
  }

  private save(path: string, object: KubeObject): KubeObject {
    object.metadata.resourceVersion = String(++this.version)
    this.stored.set(path, object)
    return object
  }

  /** A kubelet's, the scheduler's or the controller manager's. */
  private lease(name: string | undefined): object | undefined {
    const candidates = this.members.flatMap((member) => {
      if (member.name === name) return [{ holder: name, isLoggedIn: member.isLoggedIn }]
      const { scheduler, controllerManager } = member.controlPlane ?? {}
      const pod = [scheduler, controllerManager].find((each) => each && each.name === name)
      return pod
        ? [{ holder: `${member.name}_${pod.pid}`, isLoggedIn: isAccepted(pod.login, member.apiServer?.clientCas) }]
        : []
    })
    const lease = candidates.find(({ isLoggedIn }) => isLoggedIn) ?? candidates[0]
    return lease && { metadata: { name }, spec: { holderIdentity: lease.holder, renewTime: lastSeen(lease) } }
  }
}

/** With the microseconds that Kubernetes gives. */
function lastSeen({ isLoggedIn }: { isLoggedIn: boolean }): string {
  return new Date(isLoggedIn ? Date.now() : 0).toISOString().replace('Z', '000Z')
}

function nodeOf(member: Member): object {
  const { name, address, controlPlane, isLoggedIn, node } = member
  const labels = { 'kubernetes.io/os': 'linux', ...(controlPlane && { 'node-role.kubernetes.io/control-plane': '' }) }
  const status = {
    addresses: [
      { type: 'InternalIP', address },
      { type: 'Hostname', address: name },
    ],
    conditions: [{ type: 'Ready', status: isLoggedIn ? 'True' : 'Unknown', lastHeartbeatTime: lastSeen(member) }],
    daemonEndpoints: { kubeletEndpoint: { Port: node.kubeletPort } },
    nodeInfo: { kubeletVersion: 'v1.34.3' },
  }
  return { metadata: { name, labels }, status }
}

function proxyToKubelet(via: Member, member: Member): Reply {
  if (!member.node.kubelet.running) return failure(503, 'error trying to reach service: connect: connection refused')
  const client = via.controlPlane?.apiServer.pair('apiserver-kubelet-client')
  return member.accepts(client?.cert) ? [200, 'ok'] : [401, 'Unauthorized']
}
