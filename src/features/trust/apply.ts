import { setTimeout as sleep } from 'node:timers/promises'
import { type ClusterApi, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { clientBundle, includesCa, type OwnCas, refuseForeignCa } from '../../core/node/ca-files.js'
import { SECOND } from '../../lib/duration.js'
import { CertletError, InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { listed } from '../../lib/text.js'
import { toPem } from '../../lib/x509/certificate.js'
import { API_SERVER_TIMEOUT_MS } from './api-server/change.js'
import { filesToVerify } from './api-server/desired-files.js'
import { awaitMirrorPods } from './api-server/mirror-pods.js'
import { type ControlPlaneNode, noApiServer, surveyControlPlanes } from './api-server/survey.js'
import { endUnfinishedChanges, recoverAndSurvey } from './api-server/unfinished.js'
import { type ApiServerResult, updateApiServer, warnOfOutage } from './api-server/update.js'
import { publishedClusterCas } from './cluster-ca.js'
import {
  checkKubelets,
  type Expiry,
  notReadyError,
  type Readiness,
  unrecordedControlPlanes,
} from './guards/kubelet-readiness.js'
import { checkNodeCas, refuseWithdrawnClusterCa } from './guards/older-checkout.js'
import { applySteps, planObjectChanges, type StepResult } from './objects/plan.js'
import { controlPlanesOf, readControlPlanes } from './verifiers/control-planes.js'
import { findOtherCas, withOtherCas } from './verifiers/other-cas.js'

export interface TrustOptions {
  /** Go on past Nodes that would fail verification, and past control planes that cannot be changed. */
  force?: boolean
  /** Go on although nodes hold another kubelet CA, which `certs rotate --replace-ca` is to replace. */
  replaceCa?: boolean
  /** Whether clients trust the cluster's CA too. Left out, it stays as it is. */
  withClusterCa?: boolean | undefined
  /** The longest wait for one API server, or for metrics-server, to come back. */
  apiServerTimeoutMs?: number
  /** For how long a new API server must keep its process. */
  settleMs?: number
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
  const { force = false, settleMs = 0, apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS } = options
  const { folder, cluster, dryRun } = context
  const { api } = cluster
  if (!api) throw noKubeconfig()
  const recorded = readTrustRecord(folder.dir)
  const notices: string[] = []
  const refuseUnlessForced = (error: CertletError, notice = error.message): void => {
    if (!force) throw error
    notices.push(notice)
  }

  const { cas, readiness } = await chooseCas(context, api, options)
  const { passing, failing } = readiness
  if (failing.length > 0 && passing.length === 0) throw notReadyError(readiness)
  if (failing.length > 0) refuseUnlessForced(notReadyError(readiness))
  const unrecorded = unrecordedControlPlanes(context)
  if (unrecorded.length > 0) refuseUnlessForced(notRecorded(unrecorded))
  const proofNodeFor = (controlPlane: string): string | undefined =>
    (passing.find(({ node }) => node === cluster.node(controlPlane)?.name) ?? passing[0])?.node
  const restart = { timeoutMs, settleMs, proofNodeFor }
  const survey = await recoverAndSurvey(context, (node, server) => filesToVerify(node, server, cas), restart)
  if (survey.error) throw survey.error
  const { controlPlanes } = survey
  notices.push(...survey.notices)
  for (const error of survey.failures) refuseUnlessForced(error, `left as it is: ${error.message}`)
  const flagPath = commonFlagPath(controlPlanes)
  const planObjects = () =>
    planObjectChanges(context, api, { bundlePem: toPem(clientBundle(cas)), flagPath, timeoutMs })
  // Planned now too, so that a missing permission stops the command before anything restarts.
  let objects = await planObjects()

  warnOfOutage(context.progress, controlPlanes)
  if (!dryRun) {
    await pinCluster(folder, api)
    // The flag is recorded before any API server has it, so that an interrupted run is not forgotten.
    // A cluster CA is recorded only while every client has it, because certificates are judged by the record.
    const kept = recorded?.clusterCas?.filter((ca) => includesCa(cas.clusterCas, ca))
    if (recorded?.flagPath !== flagPath || kept?.length !== recorded.clusterCas?.length)
      await writeTrustRecord(folder.dir, { flagPath, clusterCas: kept })
  }
  const apiServers: ApiServerResult[] = []
  try {
    for (const controlPlane of controlPlanes) apiServers.push(await updateApiServer(context, controlPlane, restart))
  } catch (error) {
    if (!recorded && (await noApiServerVerifies(context))) await writeTrustRecord(folder.dir, undefined)
    throw error
  }
  if (apiServers.some(({ outcome }) => outcome === 'changed')) {
    await awaitApi(api.client, timeoutMs)
    objects = await planObjects()
  }
  const steps = await applySteps(context, objects.steps)
  if (!dryRun) {
    if (options.withClusterCa) await writeTrustRecord(folder.dir, { flagPath, clusterCas: cas.clusterCas })
    const restarted = controlPlanes.flatMap(({ spec, desired }) => {
      const node = cluster.node(spec.name)?.name
      return node && desired ? { node, digest: desired.manifest.digest } : []
    })
    await awaitMirrorPods(api.client, restarted, context.interrupt)
  }
  if (readiness.onOtherCas.length > 0) {
    const names = listed(readiness.onOtherCas.map(({ node }) => node))
    const rotate = `certlet certs rotate${options.replaceCa ? ' --replace-ca' : ''}`
    notices.push(`Clients also trust another CA, for ${names}. Now run ${rotate}, and then certlet trust apply.`)
  }
  return { apiServers, steps, notices: [...notices, ...objects.notices], firstExpiry: passing[0] }
}

/** If the API does not answer, a failed change may have left the only API server down. That is reverted first. */
export async function connectAndApplyTrust(context: Context, options: TrustOptions): Promise<TrustReport> {
  const { apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS } = options
  await context.cluster.connect().catch(async (error: unknown) => {
    if (error instanceof InputError) throw error
    const { controlPlanes } = await surveyControlPlanes(context, undefined, timeoutMs)
    const down = controlPlanes.filter(({ ready }) => !ready)
    const notices = await endUnfinishedChanges(context, down, { timeoutMs, settleMs: 0 })
    for (const notice of notices) context.progress.warn(notice)
    if (notices.length === 0 || context.dryRun) throw error
    return context.cluster.connect()
  })
  return applyTrust(context, options)
}

/** The CAs that clients are to trust, and whether each kubelet would pass with them. */
async function chooseCas(
  context: Context,
  api: ClusterApi,
  { withClusterCa, replaceCa = false }: TrustOptions,
): Promise<{ cas: OwnCas; readiness: Readiness }> {
  const cas = withClusterCa === undefined ? context.cas : await setClusterCas(context.cas, api.client, withClusterCa)
  const reports = await readControlPlanes(context.connections, controlPlanesOf(context.folder))
  // Not even --force passes these: it would hand a withdrawn CA to every client.
  if (!replaceCa) checkNodeCas(reports, cas, refuseForeignCa)
  if (withClusterCa === undefined) refuseWithdrawnClusterCa(reports, cas.clusterCas)
  const others = await findOtherCas(api.client, cas, reports)
  const readiness = await checkKubelets(context, api, { cas, otherCas: others.usable, replaceCa })
  return { cas: withOtherCas(cas, others, readiness), readiness }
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

/** kubeadm's ClusterConfiguration has one value for all control planes. */
function commonFlagPath(controlPlanes: readonly ControlPlaneNode[]): string {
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

/** A load balancer takes a while to notice that an API server is back. */
async function awaitApi(client: KubeClient, timeoutMs: number): Promise<unknown> {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    try {
      return await client.get('/api/v1/namespaces/kube-system')
    } catch (error) {
      if (Date.now() > deadline) throw error
      await sleep(SECOND)
    }
  }
}

function noKubeconfig(): InputError {
  const hint = 'Give a kubeconfig whose API server answers: --kubeconfig or KUBECONFIG.'
  return new InputError('no-kubeconfig', 'changing what the API servers trust needs the Kubernetes API', hint)
}

function notRecorded(names: readonly string[]): CertletError {
  const cause = `not recorded as control planes, so their API servers would not verify: ${listed(names)}`
  const hint = `Record each: certlet node edit ${names[0]} --role control-plane`
  return new CertletError('control-plane-not-recorded', cause, hint)
}
