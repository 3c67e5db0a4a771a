// The questions that certlet asks an API server about its cluster.

import { parseYamlValue } from '../bounded-yaml.js'
import { SECOND } from '../duration.js'
import { asCertletError, type CertletError } from '../errors.js'
import { isAddress, isCidr, normalizeName } from '../x509/names.js'
import type { CallOptions, KubeClient } from './client.js'
import { ApiError, ignoreForbiddenOrMissing, notKubernetes } from './failures.js'
import { at, listAt, textAt } from './json.js'
import { type KubeNode, nodePath, readNode } from './nodes.js'
import { type ConfigMap, configMapPath } from './object.js'

export const API_PORT = 6443
const HEALTH_ANSWER_MS = 4 * SECOND

/** A cluster has no name of its own. The UID of kube-system lasts as long as it does. */
export async function clusterUid(client: KubeClient, options: CallOptions): Promise<string> {
  const path = '/api/v1/namespaces/kube-system'
  const uid = textAt(await client.get(path, options), 'metadata', 'uid')
  if (uid === undefined || !/^[!-~]{1,128}$/.test(uid)) throw notKubernetes(client.call('get', path))
  return uid
}

export const CLUSTER_INFO = configMapPath('kube-public', 'cluster-info')

/** What kubeadm publishes for joining nodes: the API server's URL, and its CA in PEM. Other clusters have neither. */
export async function readClusterInfo(client: KubeClient): Promise<Record<'server' | 'ca', string | undefined>> {
  const published = await client.find<ConfigMap>(CLUSTER_INFO)
  const [first] = listAt(parseYamlValue(published?.data?.kubeconfig ?? ''), 'clusters')
  const ca = textAt(first, 'cluster', 'certificate-authority-data')
  return { server: textAt(first, 'cluster', 'server'), ca: ca && Buffer.from(ca, 'base64').toString() }
}

/** An API server's URL, or HOST[:PORT]. Empty if the text is neither. */
export function parseEndpoint(text: string | undefined): { host: string; port: number }[] {
  const [, scheme, written = '', port] = /^(https:\/\/)?(\[.*\]|[^:/]+)(?::(\d{1,5}))?(?:\/|$)/.exec(text ?? '') ?? []
  const host = normalizeName(written) ?? normalizeName(text ?? '')
  return host === undefined ? [] : [{ host, port: Number(port ?? (scheme ? 443 : API_PORT)) }]
}

/** Kubernetes allows a few names that no certificate can hold, such as "42". Those are returned as `misnamed`. */
export async function listNodes(client: KubeClient): Promise<{ nodes: Map<string, KubeNode>; misnamed: string[] }> {
  const found = await client.list('/api/v1/nodes', (item) => {
    const name = textAt(item, 'metadata', 'name') ?? ''
    return normalizeName(name) === undefined ? name : readNode(item)
  })
  return {
    nodes: new Map(found.filter((node) => typeof node !== 'string').map((node) => [node.name, node])),
    misnamed: found.filter((node) => typeof node === 'string'),
  }
}

/** Empty if the cluster has no ServiceCIDR objects, or this user may not list them. Before 1.33 they are beta. */
export async function serviceCidrs(
  client: KubeClient,
  options: CallOptions,
  onError = ignoreForbiddenOrMissing,
): Promise<string[]> {
  const list = (version: string) =>
    client
      .list(`/apis/networking.k8s.io/${version}/servicecidrs`, (item) => listAt(item, 'spec', 'cidrs'), options)
      .catch(onError)
  const found = (await list('v1')) ?? (await list('v1beta1')) ?? []
  return [...new Set(found.flat().map(String).filter(isCidr))].sort()
}

/** The addresses of the `kubernetes` Service, each as a /32 or /128. Empty if this user may not read it. */
export async function apiServiceRanges(
  client: KubeClient,
  options: CallOptions,
  onError = ignoreForbiddenOrMissing,
): Promise<string[]> {
  const service = await client.get('/api/v1/namespaces/default/services/kubernetes', options).catch(onError)
  const given = [textAt(service, 'spec', 'clusterIP'), ...listAt(service, 'spec', 'clusterIPs')]
  const addresses = given.flatMap((text) => normalizeName(typeof text === 'string' ? text : '') ?? []).filter(isAddress)
  return [...new Set(addresses)].map((address) => `${address}/${address.includes(':') ? 128 : 32}`)
}

/** Calls a kubelet's /healthz through the API server. Returns the failure, or undefined if the kubelet answered. */
export async function checkKubeletHealth(client: KubeClient, node: string, timeoutMs: number) {
  const failure: CertletError | undefined = await client
    .get(`${nodePath(node)}/proxy/healthz`, { timeoutMs: Math.min(timeoutMs, HEALTH_ANSWER_MS) })
    .then(() => undefined, asCertletError)
  // A kubelet's "ok" is not JSON, so its success arrives as an error without an HTTP status.
  return failure?.code === 'api-failed' && !(failure instanceof ApiError) ? undefined : failure
}

/** Whether a health check failed because the API server rejects the kubelet's certificate. */
export function isCertificateRejected(failure: CertletError): boolean {
  return failure instanceof ApiError && failure.message.includes('x509')
}

/** One action that RBAC can allow. */
export interface Permission {
  verb: string
  group?: string
  resource: string
  subresource?: string
  namespace?: string
  name?: string
}

/** The permissions that the client's user lacks, such as "get configmaps kube-public/cluster-info". */
export async function missingPermissions(client: KubeClient, permissions: readonly Permission[]): Promise<string[]> {
  const slashed = (...parts: (string | undefined)[]): string => parts.filter(Boolean).join('/')
  const missing: string[] = []
  for (const permission of permissions) {
    const review = await client.create('/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', {
      apiVersion: 'authorization.k8s.io/v1',
      kind: 'SelfSubjectAccessReview',
      spec: { resourceAttributes: permission },
    })
    if (at(review, 'status', 'allowed') === true) continue
    const { verb, resource, subresource, namespace, name } = permission
    missing.push(`${verb} ${slashed(resource, subresource)} ${slashed(namespace, name)}`.trim())
  }
  return missing
}
