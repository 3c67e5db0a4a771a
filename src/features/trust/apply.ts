import pMap from 'p-map'
import { type ClusterApi, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { clientBundle, includesCa, isReplaced, type OwnCas, refuseForeignCa } from '../../core/node/ca-files.js'
import { SECOND } from '../../lib/duration.js'
import { CertletError, InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { retryUntil } from '../../lib/poll.js'
import { listed } from '../../lib/text.js'
import { isSameCa, sharesCa } from '../../lib/x509/ca-identity.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { filesToVerify } from './api-server/desired-files.js'
import { type ControlPlaneNode, noApiServer, surveyControlPlanes } from './api-server/survey.js'
import { type ApiServerResult, ApiServerUpdater, type RestartOptions } from './api-server/update.js'
import { publishedClusterCas, readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
import { checkNodeCas } from './guards/client-guard.js'
import { checkKubelets, type Expiry, notReadyError, unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { findMetricsServer } from './metrics-server/find.js'
import { applySteps, planObjectChanges, type StepResult } from './objects/plan.js'
import { accepts, apiServerVerifiers, controlPlanesOf, readControlPlanes } from './verifiers/control-planes.js'
import { awaitMirrorPod, metricsVerifier } from './verifiers/in-cluster.js'

export interface TrustOptions extends Pick<RestartOptions, 'apiServerTimeoutMs' | 'settleMs'> {
  /** Go on although nodes hold another kubelet CA, which `certs rotate --replace-ca` is to replace. */
  replaceCa?: boolean
  /** Whether clients trust the cluster's CA too. Left out, it stays as it is. */
  withClusterCa?: boolean | undefined
  /** Go on past Nodes that would fail verification, and past control planes that cannot be changed. */
  force?: boolean
  /** The Nodes that may fail verification even without `force`. */
  mayFail?: readonly string[]
}

export interface TrustReport {
  apiServers: ApiServerResult[]
  /** What changed through the API. */
  steps: StepResult[]
  /** What is left for the operator to do. */
  notices: string[]
  firstExpiry?: Expiry | undefined
}

/** Makes every API server, and metrics-server, verify kubelets with the current bundle. One that does is left alone. */
export async function applyTrust(context: Context, options: TrustOptions = {}): Promise<TrustReport> {
  const { folder, cluster, dryRun } = context
  const { api } = cluster
  if (!api) {
    const hint = 'Give a kubeconfig whose API server answers: --kubeconfig or KUBECONFIG.'
    throw new InputError('no-kubeconfig', 'changing what the API servers trust needs the Kubernetes API', hint)
  }
  const recorded = readTrustRecord(folder.dir)
  const notices: string[] = []
  const refuseUnlessForced = (error: CertletError, notice = error.message): void => {
    if (!options.force) throw error
    notices.push(notice)
  }

  const { cas, readiness } = await chooseCas(context, api, options)
  const { passing, failing, onOtherCas } = readiness
  if (failing.length > 0 && passing.length === 0) throw notReadyError(readiness)
  const unexpected = failing.filter(({ node }) => !options.mayFail?.includes(node))
  if (unexpected.length > 0) refuseUnlessForced(notReadyError({ ...readiness, failing: unexpected }))
  const unrecorded = unrecordedControlPlanes(context)
  if (unrecorded.length > 0) {
    const cause = `not recorded as control planes, so their API servers would not verify: ${listed(unrecorded)}`
    const hint = `Record each: certlet node edit ${unrecorded[0]} --role control-plane`
    refuseUnlessForced(new CertletError('control-plane-not-recorded', cause, hint))
  }
  const proofNodeFor = (controlPlane: string): string | undefined =>
    (passing.find(({ node }) => node === cluster.node(controlPlane)?.name) ?? passing[0])?.node
  const updater = new ApiServerUpdater(context, { ...options, proofNodeFor })
  const { timeoutMs } = updater
  const { controlPlanes, failures } = await updater.survey((node, server) => filesToVerify(node, server, cas))
  notices.push(...updater.notices)
  for (const error of failures) refuseUnlessForced(error, `left as it is: ${error.message}`)
  const flagPath = commonFlagPath(controlPlanes)
  const settings = { bundlePem: toPem(clientBundle(cas)), flagPath, timeoutMs }
  // Planned now too, so that a missing permission stops the command before anything restarts.
  let objects = await planObjectChanges(context, api, settings)

  updater.warnOfOutage(controlPlanes)
  if (!dryRun) {
    await pinCluster(folder, api)
    // The flag is recorded before any API server has it, so that an interrupted run is not forgotten.
    // A cluster CA is recorded only while every client has it, because certificates are judged by the record.
    const kept = cas.clusterCas.filter((ca) => sharesCa(recorded?.clusterCas ?? [], [ca]))
    if (recorded?.flagPath !== flagPath || toPem(kept) !== toPem(recorded.clusterCas ?? []))
      await writeTrustRecord(folder.dir, { flagPath, clusterCas: kept })
  }
  const apiServers: ApiServerResult[] = []
  try {
    for (const controlPlane of controlPlanes) apiServers.push(await updater.update(controlPlane))
  } catch (error) {
    if (!recorded && (await noApiServerVerifies(context))) await writeTrustRecord(folder.dir, undefined)
    throw error
  }
  const restarted = apiServers.some(({ outcome }) => outcome === 'changed')
  if (restarted) {
    // A load balancer takes a while to notice that an API server is back.
    await retryUntil(() => api.client.get('/api/v1/namespaces/kube-system'), { timeoutMs, intervalMs: SECOND })
    objects = await planObjectChanges(context, api, settings)
  }
  const steps = await applySteps(context, objects.steps)
  if (options.withClusterCa && !dryRun) await writeTrustRecord(folder.dir, { flagPath, clusterCas: cas.clusterCas })
  if (restarted) {
    await pMap(controlPlanes, ({ spec, desired }) => {
      const node = cluster.node(spec.name)
      return node && desired && awaitMirrorPod(api.client, node.name, desired.manifest.digest, context.interrupt)
    })
  }
  if (onOtherCas.length > 0) {
    const names = listed(onOtherCas.map(({ node }) => node))
    const rotate = `certlet certs rotate${options.replaceCa ? ' --replace-ca' : ''}`
    notices.push(`Clients also trust another CA, for ${names}. Now run ${rotate}, and then certlet trust apply.`)
  }
  return { apiServers, steps, notices: [...notices, ...objects.notices], firstExpiry: passing[0] }
}

/** If the API does not answer, a failed change may have left the only API server down. That is reverted first. */
export async function connectAndApplyTrust(context: Context, options: TrustOptions): Promise<TrustReport> {
  await context.cluster.connect().catch(async (error: unknown) => {
    if (error instanceof InputError) throw error
    const updater = new ApiServerUpdater(context, options)
    const { controlPlanes } = await surveyControlPlanes(context, undefined, updater.timeoutMs)
    await updater.endUnfinishedChanges(controlPlanes.filter(({ ready }) => !ready))
    for (const notice of updater.notices) context.progress.warn(notice)
    if (updater.notices.length === 0 || context.dryRun) throw error
    return context.cluster.connect()
  })
  return applyTrust(context, options)
}

/** kubeadm's ClusterConfiguration has one value for all control planes. */
export function commonFlagPath(controlPlanes: readonly ControlPlaneNode[]): string {
  const [path, other] = new Set(controlPlanes.map(({ server }) => server.bundlePath))
  if (path === undefined) throw noApiServer('no recorded control plane has an API server that certlet can change')
  if (other === undefined) return path
  const hint = 'Set apiServerPkiDir in certlet.yaml to a folder that all of them mount.'
  throw new CertletError('folders-differ', `the control planes would keep the bundle at ${path} and ${other}`, hint)
}

async function noApiServerVerifies(context: Context): Promise<boolean> {
  const { controlPlanes, failures } = await surveyControlPlanes(context)
  return failures.length === 0 && controlPlanes.every(({ server }) => server.manifest.caFile !== server.bundlePath)
}

/** The CAs for clients to trust: the folder's, and others while kubelets need them. Also checks every kubelet. */
async function chooseCas(context: Context, api: ClusterApi, { withClusterCa, replaceCa = false }: TrustOptions) {
  const { client } = api
  const reports = await readControlPlanes(context.connections, controlPlanesOf(context))
  const ofApiServers = apiServerVerifiers(reports).known.flatMap(({ trusted }) => trusted)
  const cas =
    withClusterCa === undefined
      ? withExtendedCas(context.cas, ofApiServers)
      : await setClusterCas(context.cas, client, withClusterCa)
  const { clusterCas, withdrawn = [] } = cas
  // Not even --force passes these: it would hand a withdrawn CA to every client.
  if (!replaceCa) checkNodeCas(reports, cas, refuseForeignCa)
  // The folder records the cluster's CA only once every API server has it. If none has it now, it was withdrawn since.
  const wasWithdrawn = ofApiServers.length > 0 && clusterCas.some((ca) => !includesCa(ofApiServers, ca))
  if (withClusterCa === undefined && wasWithdrawn) {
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

/** `cluster ca extend` gives the API servers a later certificate of the cluster's CA than the folder has recorded. */
function withExtendedCas(cas: OwnCas, held: readonly Certificate[]): OwnCas {
  const clusterCas = cas.clusterCas.map(
    (ca) => held.find((one) => isSameCa(one, ca) && one.notAfter > ca.notAfter) ?? ca,
  )
  const earlier = cas.clusterCas.filter((ca) => !includesCa(clusterCas, ca))
  return { ...cas, clusterCas, withdrawn: [...(cas.withdrawn ?? []), ...earlier] }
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
