import type { KubeClient } from '../../lib/kube/client.js'
import { apiServiceRanges, serviceCidrs } from '../../lib/kube/cluster.js'
import { readClusterInfo } from '../../lib/kube/cluster-info.js'
import { ApiError, ignoreForbiddenOrMissing } from '../../lib/kube/failures.js'
import { normalizeName } from '../../lib/x509/names.js'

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
  const noteForbidden = (what: string) => (error: unknown) => {
    if (error instanceof ApiError && error.status === 403) forbidden.add(what)
    return ignoreForbiddenOrMissing(error)
  }
  const [ranges, own, info] = await Promise.all([
    serviceCidrs(client, { signal }, noteForbidden('servicecidrs')),
    apiServiceRanges(client, { signal }, noteForbidden('services/kubernetes')),
    // A cluster-info that is no YAML names no endpoint.
    readClusterInfo(client)
      .catch(noteForbidden('configmaps/cluster-info'))
      .catch((error) => (error instanceof Error && error.name.startsWith('YAML') ? undefined : Promise.reject(error))),
  ])
  const published = info?.server !== undefined && URL.canParse(info.server) ? new URL(info.server).hostname : ''
  return {
    serviceRanges: [...new Set([...ranges, ...own])],
    apiEndpoints: [client.config.host, published].flatMap((host) => normalizeName(host ?? '') ?? []),
    forbidden: [...forbidden].sort(),
  }
}
