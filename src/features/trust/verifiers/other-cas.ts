// CAs that are not this folder's, but that clients already trust for kubelets.
import { includesCa, isReplaced, type OwnCas } from '../../../core/node/ca-files.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { readClusterCas } from '../cluster-ca.js'
import type { Readiness } from '../guards/kubelet-readiness.js'
import { findMetricsServer } from '../metrics-server/find.js'
import { apiServerVerifiers, type ControlPlaneReport } from './control-planes.js'
import { metricsVerifier } from './in-cluster.js'
import { accepts } from './verifier.js'

interface OtherCas {
  /** A kubelet may go on serving a certificate from any of these. */
  usable: Certificate[]
  ofMetricsServer: Certificate[]
  /** Those that `--replace-ca` replaced. */
  replaced: Certificate[]
}

export async function findOtherCas(
  client: KubeClient,
  cas: OwnCas,
  reports: readonly ControlPlaneReport[],
): Promise<OtherCas> {
  const server = await findMetricsServer(client)
  const metrics = server && (await metricsVerifier(client, server).catch(() => undefined))
  // metrics-server trusts the cluster's CA by default. That weakens verification, so the API servers do not inherit it.
  const clusterCas = metrics ? await readClusterCas(client) : []
  const ofMetricsServer = metrics?.trusted.filter((ca) => !includesCa(clusterCas, ca)) ?? []
  const all = [...apiServerVerifiers(reports).known.flatMap(({ trusted }) => trusted), ...ofMetricsServer]
  const others = [...new Map(all.map((ca) => [ca.fingerprint, ca])).values()].filter(
    (ca) => !cas.everHad(ca) && !includesCa([...cas.clusterCas, ...(cas.withdrawn ?? [])], ca),
  )
  const setAside = reports.flatMap(({ ca }) => ca?.replaced ?? [])
  // The bundle of an API server that does not verify yet may hold a replaced CA too.
  const inBundles = reports.flatMap(({ ca }) => ca?.apiBundle ?? [])
  const replaced = [...others, ...inBundles].filter((ca) => !cas.everHad(ca) && isReplaced(ca, setAside))
  return { usable: others.filter((ca) => !cas.compromised || !includesCa(replaced, ca)), ofMetricsServer, replaced }
}

/** Every client gets the other CAs that kubelets still need, and loses the replaced ones that no kubelet needs. */
export function withOtherCas(cas: OwnCas, others: OtherCas, { failing, onOtherCas }: Readiness): OwnCas {
  // A Node that did not pass the check may need any of them, so then no client loses one.
  const keepAll = failing.length > 0
  const stillNeeded = others.usable.filter(
    (ca) => onOtherCas.some(({ chain }) => accepts([ca], chain)) || (keepAll && includesCa(others.ofMetricsServer, ca)),
  )
  const dropped = others.replaced.filter((ca) => !includesCa(keepAll ? others.usable : stillNeeded, ca))
  return { ...cas, stillNeeded, withdrawn: [...(cas.withdrawn ?? []), ...dropped] }
}
