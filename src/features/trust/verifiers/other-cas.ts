// CAs that are not this folder's, and that clients trust already.

import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { among, isReplaced, type OwnCas } from '../../../core/node/ca-files.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { readClusterCas } from '../cluster-ca.js'
import type { Readiness } from '../guards/kubelet-readiness.js'
import { findMetricsServer } from '../metrics-server/find.js'
import { accepts, apiServerVerifiers, type ControlPlaneReports } from './control-planes.js'
import { metricsVerifier } from './in-cluster.js'

export interface OtherCas {
  /** A kubelet may rest on any of these. */
  usable: Certificate[]
  ofMetricsServer: Certificate[]
  /** Those that `--replace-ca` replaced. */
  replaced: Certificate[]
}

export async function findOtherCas(
  context: Context,
  { client }: ClusterApi,
  reports: ControlPlaneReports,
): Promise<OtherCas> {
  const { cas } = context
  const server = await findMetricsServer(client)
  const metrics = server && (await metricsVerifier(client, server).catch(() => undefined))
  // Trusting the cluster's CA has a price, so metrics-server's default does not pass it on to the API servers.
  const clusterCas = metrics ? await readClusterCas(client) : []
  const ofMetricsServer = metrics?.trusted.filter((ca) => !among(clusterCas, ca)) ?? []
  const all = [...apiServerVerifiers(reports).known.flatMap(({ trusted }) => trusted), ...ofMetricsServer]
  const others = [...new Map(all.map((ca) => [ca.fingerprint, ca])).values()].filter(
    (ca) => !cas.everHad(ca) && !among([...cas.clusterCas, ...(cas.withdrawn ?? [])], ca),
  )
  const held = [...reports.values()].flatMap((report) => (typeof report === 'string' ? [] : report.ca))
  const setAside = held.flatMap(({ replaced }) => replaced)
  // The bundle of an API server that does not verify yet may hold one too.
  const replaced = [...others, ...held.flatMap(({ apiBundle }) => apiBundle)].filter(
    (ca) => !cas.everHad(ca) && isReplaced(ca, setAside),
  )
  return { usable: others.filter((ca) => !cas.compromised || !among(replaced, ca)), ofMetricsServer, replaced }
}

/** Every client gets the other CAs that kubelets still need, and loses the replaced ones that none does. */
export function withOtherCas(cas: OwnCas, others: OtherCas, { failing, onOtherCas }: Readiness): OwnCas {
  // A Node that was not seen to pass may need any of them, so nobody loses one.
  const inDoubt = failing.length > 0
  const stillNeeded = others.usable.filter(
    (ca) => onOtherCas.some(({ chain }) => accepts([ca], chain)) || (inDoubt && among(others.ofMetricsServer, ca)),
  )
  const dropped = others.replaced.filter((ca) => !among(inDoubt ? others.usable : stillNeeded, ca))
  return { ...cas, stillNeeded, withdrawn: [...(cas.withdrawn ?? []), ...dropped] }
}
