import { isAddress, isCidr, normalizeName } from '../x509/names.js'
import type { CallOptions, KubeClient } from './client.js'
import { ignoreForbiddenOrMissing, notKubernetes } from './failures.js'
import { listAt, textAt } from './json.js'
import { type KubeNode, readNode } from './nodes.js'

/** A cluster has no name of its own. The UID of kube-system lasts as long as it does. */
export async function clusterUid(client: KubeClient, options: CallOptions): Promise<string> {
  const path = '/api/v1/namespaces/kube-system'
  const uid = textAt(await client.get(path, options), 'metadata', 'uid')
  if (uid === undefined || !/^[!-~]{1,128}$/.test(uid)) throw notKubernetes(client.attempt('get', path))
  return uid
}

/** Kubernetes allows a few names that no certificate can hold, such as "42". One of them must not hide the rest. */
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

/** Empty where the cluster has no ServiceCIDR objects, or does not show them to this user. */
export async function serviceCidrs(client: KubeClient, options: CallOptions): Promise<string[]> {
  for (const version of ['v1', 'v1beta1']) {
    const path = `/apis/networking.k8s.io/${version}/servicecidrs`
    const found = await client
      .list(path, (item) => listAt(item, 'spec', 'cidrs'), options)
      .catch(ignoreForbiddenOrMissing)
    const ranges = (found ?? []).flat().filter((range): range is string => typeof range === 'string' && isCidr(range))
    if (ranges.length > 0) return [...new Set(ranges)].sort()
  }
  return []
}

/** The addresses of the API's own Service, each as a range of one. Empty if this user may not read it. */
export async function apiServiceRanges(client: KubeClient, options: CallOptions): Promise<string[]> {
  const service = await client
    .get('/api/v1/namespaces/default/services/kubernetes', options)
    .catch(ignoreForbiddenOrMissing)
  const given = [textAt(service, 'spec', 'clusterIP'), ...listAt(service, 'spec', 'clusterIPs')]
  const addresses = given.flatMap((text) => normalizeName(typeof text === 'string' ? text : '') ?? []).filter(isAddress)
  return [...new Set(addresses)].map((address) => `${address}/${address.includes(':') ? 128 : 32}`)
}
