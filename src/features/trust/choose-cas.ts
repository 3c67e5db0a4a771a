// Which CAs clients are to trust after `trust apply`: the folder's, and others for as long as kubelets need them.

import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import { includesCa, isReplaced, type OwnCas, refuseForeignCa } from '../../core/node/ca-files.js'
import { CertletError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { publishedClusterCas, readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
import { checkKubelets } from './guards/kubelet-readiness.js'
import { checkNodeCas } from './guards/older-checkout.js'
import { findMetricsServer } from './metrics-server/find.js'
import { apiServerVerifiers, controlPlanesOf, readControlPlanes } from './verifiers/control-planes.js'
import { metricsVerifier } from './verifiers/in-cluster.js'
import { accepts } from './verifiers/verifier.js'

export interface CaOptions {
  /** Go on although nodes hold another kubelet CA, which `certs rotate --replace-ca` is to replace. */
  replaceCa?: boolean
  /** Whether clients trust the cluster's CA too. Left out, it stays as it is. */
  withClusterCa?: boolean | undefined
}

/** Returns the CAs, and whether each kubelet would pass with them. */
export async function chooseCas(context: Context, api: ClusterApi, { withClusterCa, replaceCa = false }: CaOptions) {
  const { client } = api
  const cas = withClusterCa === undefined ? context.cas : await setClusterCas(context.cas, client, withClusterCa)
  const { clusterCas, withdrawn = [] } = cas
  const reports = await readControlPlanes(context.connections, controlPlanesOf(context.folder))
  const ofApiServers = apiServerVerifiers(reports).known.flatMap(({ trusted }) => trusted)
  // Not even --force passes these: it would hand a withdrawn CA to every client.
  if (!replaceCa) checkNodeCas(reports, cas, refuseForeignCa)
  // The folder records the cluster's CA only once every API server has it. If none has it now, it was withdrawn since.
  if (
    withClusterCa === undefined &&
    ofApiServers.length > 0 &&
    clusterCas.some((ca) => !includesCa(ofApiServers, ca))
  ) {
    const cause = "the API servers no longer trust the cluster's CA, and this checkout would put it back"
    throw folderBehind(cause, `To trust it again: ${WITH_CLUSTER_CA}`)
  }

  const ofMetricsServer = await otherCasOfMetricsServer(client)
  const others = [...ofApiServers, ...ofMetricsServer].filter(
    (ca) => !cas.everHad(ca) && !includesCa([...clusterCas, ...withdrawn], ca),
  )
  const setAside = reports.flatMap(({ ca }) => ca?.replaced ?? [])
  // The bundle of an API server that does not verify yet may hold a CA that `--replace-ca` replaced, too.
  const inBundles = reports.flatMap(({ ca }) => ca?.apiBundle ?? [])
  const replaced = [...others, ...inBundles].filter((ca) => !cas.everHad(ca) && isReplaced(ca, setAside))
  const otherCas = others.filter((ca) => !cas.compromised || !includesCa(replaced, ca))
  const readiness = await checkKubelets(context, api, { cas, otherCas, replaceCa })

  // A Node that did not pass the check may need any of them, so then no client loses one.
  const keepAll = readiness.failing.length > 0
  const isInUse = (ca: Certificate): boolean => readiness.onOtherCas.some(({ chain }) => accepts([ca], chain))
  const stillNeeded = otherCas.filter((ca) => isInUse(ca) || (keepAll && includesCa(ofMetricsServer, ca)))
  const dropped = replaced.filter((ca) => !includesCa(keepAll ? otherCas : stillNeeded, ca))
  return { cas: { ...cas, stillNeeded, withdrawn: [...withdrawn, ...dropped] }, readiness }
}

async function setClusterCas(cas: OwnCas, client: KubeClient, wanted: boolean): Promise<OwnCas> {
  const present = await publishedClusterCas(client)
  if (wanted && present.length === 0) {
    const cause = "the ConfigMap kube-system/kube-root-ca.crt does not hold the cluster's CA"
    throw new CertletError('no-cluster-ca', cause, 'Check that kube-controller-manager runs, which writes it.')
  }
  const clusterCas = wanted ? present : []
  return { ...cas, clusterCas, withdrawn: [...cas.clusterCas, ...present].filter((ca) => !includesCa(clusterCas, ca)) }
}

/** metrics-server trusts the cluster's CA by default. That weakens verification, so the API servers do not inherit it. */
async function otherCasOfMetricsServer(client: KubeClient): Promise<Certificate[]> {
  const server = await findMetricsServer(client)
  const metrics = server && (await metricsVerifier(client, server).catch(() => undefined))
  if (!metrics) return []
  const clusterCas = await readClusterCas(client)
  return metrics.trusted.filter((ca) => !includesCa(clusterCas, ca))
}
