import pMap from 'p-map'
import { type DirectKubeletProbe, MAY_INTERCEPT } from '../../core/context/direct-probe.js'
import { CONCURRENCY, type NodeConnections } from '../../core/context/node-connections.js'
import { hasLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { hasNoCertificate } from '../../core/managers/signer-nodes.js'
import { KubeletProbe, type Route } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import type { Progress } from '../../core/rollout/result.js'
import { messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { checkKubeletHealth, isCertificateRejected } from '../../lib/kube/cluster.js'
import { flagValues } from '../../lib/kube/container.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { type KubeNode, readNode } from '../../lib/kube/nodes.js'
import type { Chain } from '../../lib/x509/certificate.js'
import { normalizeName } from '../../lib/x509/names.js'
import type { Audit } from './audit.js'

/** Where a Node says that its kubelet is. */
export interface KubeletEndpoint {
  name: string
  /** Undefined if no certificate can hold its name. */
  node: KubeNode | undefined
  /** The folder's entry for it, if there is one. */
  spec?: NodeSpec | undefined
  port: number
  /** The first address of each type. */
  addresses: Map<string, string>
}

/** Address types, as in --kubelet-preferred-address-types. */
export type AddressTypes = readonly string[]

/** What kubeadm and metrics-server's manifest both set. */
export const USUAL_ORDER: AddressTypes = ['InternalIP', 'ExternalIP', 'Hostname']
const BUILT_IN_ORDER: AddressTypes = ['Hostname', 'InternalDNS', 'InternalIP', 'ExternalDNS', 'ExternalIP']
const DEFAULT_PORT = 10250
// A handshake costs far less than a login, and behind a firewall that drops packets it only waits.
const DIAL_CONCURRENCY = 4 * CONCURRENCY
const PROXY_HINT =
  'To see their certificates from behind a proxy: --kubelet-proxy, or --ssh-proxy for those with a login in the cluster folder'

export function listKubeletEndpoints(client: KubeClient): Promise<KubeletEndpoint[]> {
  return client.list('/api/v1/nodes', (item) => {
    const name = textAt(item, 'metadata', 'name') ?? ''
    const addresses = new Map<string, string>()
    for (const entry of listAt(item, 'status', 'addresses')) {
      const [type, address] = [textAt(entry, 'type'), normalizeName(textAt(entry, 'address') ?? '')]
      if (type && address && !addresses.has(type)) addresses.set(type, address)
    }
    const port = at(item, 'status', 'daemonEndpoints', 'kubeletEndpoint', 'Port')
    const node = normalizeName(name) === undefined ? undefined : readNode(item)
    return { name, node, addresses, port: typeof port === 'number' && port > 0 ? port : DEFAULT_PORT }
  })
}

/** The one address that each client dials: none of them tries a second. */
export function dialledAddresses(clients: readonly AddressTypes[], { addresses }: KubeletEndpoint): string[] {
  return [...new Set(clients.flatMap((order) => order.flatMap((type) => addresses.get(type) ?? []).slice(0, 1)))]
}

export function addressTypesOf(commandLine: readonly string[]): AddressTypes {
  const given = flagValues(commandLine, 'kubelet-preferred-address-types').flatMap((value) => value.split(','))
  return given.length > 0 ? given : BUILT_IN_ORDER
}

export interface ProbedKubelet extends KubeletEndpoint {
  /** The addresses that clients dial. The first is the API server's choice. */
  dialled: string[]
  served?: { chain: Chain; route: Route | 'proxy' }
  /** Why there is no `served`. */
  failure?: string
}

export interface ProbeOptions {
  directProbe: DirectKubeletProbe
  progress: Progress
  /** Absent if certlet logs in nowhere. */
  connections: NodeConnections | undefined
  /** For a Node that the folder lacks. */
  entryFor?: ((node: KubeNode) => NodeSpec) | undefined
}
type Probe = (kubelet: ProbedKubelet) => Promise<ProbedKubelet['served']>

/** Tries a direct handshake with each kubelet and a login to its node, the likelier one first. */
export async function probeKubelets(
  endpoints: readonly KubeletEndpoint[],
  clients: readonly AddressTypes[],
  { directProbe, progress, connections, entryFor }: ProbeOptions,
): Promise<ProbedKubelet[]> {
  async function probeRemaining(kubelets: ProbedKubelet[], concurrency: number, probe: Probe): Promise<void> {
    const remaining = kubelets.filter(({ served }) => !served)
    if (remaining.length > 0) progress.begin(remaining.length)
    const probeOne = async (kubelet: ProbedKubelet): Promise<void> => {
      const label = kubelet.node?.name ?? 'a Node'
      progress.step(label, 'handshake')
      const served = await probe(kubelet).catch((error: unknown) => {
        const message = messageOf(error).trim()
        const cause = hasNoCertificate({ message }) ? 'its kubelet has no certificate yet' : message
        kubelet.failure = [kubelet.failure, cause].filter(Boolean).join('; ')
      })
      if (served) kubelet.served = served
      progress.finish(label)
    }
    await pMap(remaining, probeOne, { concurrency })
  }
  const unlessLoginsFail = loginCircuitBreaker()
  const handshakeFromNode = async (node: RemoteNode) => new KubeletProbe(node, await node.inspect()).handshake()
  const byLogin: Probe = ({ node, spec = node && entryFor?.(node) }) =>
    unlessLoginsFail(() => (spec && hasLogin(spec) ? connections?.use(spec, handshakeFromNode) : undefined)).catch(
      (error: unknown) => Promise.reject(new Error(`through its transport: ${messageOf(error)}`)),
    )
  const directly: Probe = async ({ dialled: [address], port }) => {
    if (address === undefined) throw new Error('its Node has no address of a type that clients dial')
    return directProbe.handshake(address, port)
  }
  // If the login needs a proxy, a direct handshake is unlikely to work without one.
  const prefersLogin = async ({ spec }: ProbedKubelet) =>
    !directProbe.hasProxy && spec && connections?.isProxied(spec).catch(() => false)

  const kubelets = endpoints.map((endpoint) => ({ ...endpoint, dialled: dialledAddresses(clients, endpoint) }))
  const loginFirst = await pMap(kubelets, prefersLogin, { concurrency: CONCURRENCY })
  const early = kubelets.filter((_, index) => loginFirst[index])
  const late = kubelets.filter((_, index) => !loginFirst[index])
  await probeRemaining(early, CONCURRENCY, byLogin)
  await probeRemaining(kubelets, DIAL_CONCURRENCY, directly)
  await probeRemaining(late, CONCURRENCY, byLogin)
  return kubelets
}

/** Notes the kubelets that were seen only through a proxy, and asks the API server about those not seen at all. */
export async function checkUnreachedKubelets(audit: Audit, kubelets: readonly ProbedKubelet[], timeoutMs: number) {
  for (const { name, served } of kubelets)
    if (served?.route === 'proxy') audit.note('kubelet-proxy', 'advice', MAY_INTERCEPT, name)
  const verifies =
    audit.notes.some(({ check, status }) => check === 'api-server' && status === 'ok') &&
    !audit.findings.some(({ code }) => code === 'api-server-insecure')
  const reached = `kubelets that this machine cannot reach answer the API server${verifies ? ', which verifies them' : ''}`
  // An API server that reaches no kubelet either would cost a wait for each.
  const unlessAllFail = loginCircuitBreaker()
  const ask = ({ name }: ProbedKubelet) =>
    unlessAllFail(async () => {
      const failure = await checkKubeletHealth(audit.client, name, timeoutMs)
      if (failure && !isCertificateRejected(failure)) throw failure
      return { name, failure }
    }).catch(() => [])
  const unreached = kubelets.filter(({ served }) => !served)
  for (const { name, failure } of (await pMap(unreached, ask, { concurrency: CONCURRENCY })).flat()) {
    if (failure) audit.report('kubelet-rejected', name, failure.message)
    else audit.note('kubelets-via-api', 'advice', `${reached}. ${PROXY_HINT}`, name)
  }
}
