import type { KubeClient } from '../../lib/kube/client.js'
import { readClusterInfo } from '../../lib/kube/cluster-info.js'
import { ApiError } from '../../lib/kube/failures.js'
import { listAt, textAt } from '../../lib/kube/json.js'
import { isAddress, isCidr, normalizeName } from '../../lib/x509/names.js'

/** What the cluster says is no node's. */
export interface Reserved {
  serviceRanges: string[]
  apiEndpoints: string[]
  /** What this user may not read. */
  forbidden: string[]
}

/** Fails in an outage, which must not pass for a cluster with no Services. */
export async function readReserved(client: KubeClient, signal: AbortSignal): Promise<Reserved> {
  const forbidden = new Set<string>()
  const ifShown = <T>(what: string, answer: Promise<T>): Promise<T | undefined> =>
    answer.catch((error) => {
      if (!(error instanceof ApiError) || (error.status !== 403 && error.status !== 404)) throw error
      if (error.status === 403) forbidden.add(what)
      return undefined
    })
  const cidrs = (version: string) => {
    const path = `/apis/networking.k8s.io/${version}/servicecidrs`
    return ifShown(
      'servicecidrs',
      client.list(path, (item) => listAt(item, 'spec', 'cidrs'), { signal }),
    )
  }
  const [ranges, service, info] = await Promise.all([
    cidrs('v1').then((found) => found ?? cidrs('v1beta1')),
    ifShown('services/kubernetes', client.get('/api/v1/namespaces/default/services/kubernetes', { signal })),
    // A cluster-info that is no YAML names no endpoint.
    ifShown('configmaps/cluster-info', readClusterInfo(client)).catch((error) =>
      error instanceof Error && error.name.startsWith('YAML') ? undefined : Promise.reject(error),
    ),
  ])
  const own = [textAt(service, 'spec', 'clusterIP'), ...listAt(service, 'spec', 'clusterIPs')]
    .map(String)
    .filter(isAddress)
    .map((address) => `${address}/${address.includes(':') ? 128 : 32}`)
  const published = info?.server !== undefined && URL.canParse(info.server) ? new URL(info.server).hostname : ''
  return {
    serviceRanges: [...new Set([...(ranges ?? []).flat().map(String).filter(isCidr), ...own])],
    apiEndpoints: [client.config.host, published].flatMap((host) => normalizeName(host ?? '') ?? []),
    forbidden: [...forbidden].sort(),
  }
}
