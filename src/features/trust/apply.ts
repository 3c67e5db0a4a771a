import { type ClusterApi, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { among, clientBundle, type OwnCas } from '../../core/node/ca-files.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import {
  API_SERVER_TIMEOUT_MS,
  type ApiServerResult,
  awaitApi,
  type ControlPlaneNode,
  noApiServer,
  surveyControlPlanes,
  updateApiServer,
  warnOfOutage,
} from './api-server/control-planes.js'
import { filesToVerify } from './api-server/desired-files.js'
import { restoreBackups } from './backups.js'
import { publishedClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
import {
  checkKubelets,
  describeFailing,
  type Expiry,
  notReadyError,
  unrecordedControlPlanes,
} from './guards/kubelet-readiness.js'
import { refuseIfAnyNodeDisagrees } from './guards/older-checkout.js'
import { awaitMirrorPods } from './mirror-pods.js'
import { planClientTrust } from './objects/plan.js'
import { applySteps, type StepResult } from './steps.js'
import {
  apiServerVerifiers,
  type ControlPlaneReports,
  controlPlanesOf,
  readControlPlanes,
} from './verifiers/control-planes.js'
import { findOtherCas, withOtherCas } from './verifiers/other-cas.js'

export interface TrustOptions {
  /** Goes on past Nodes that would fail verification, and past control planes that cannot be changed. */
  force?: boolean
  /** Goes on although nodes hold another kubelet CA, which `certs rotate --replace-ca` is to replace. */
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

/** Makes every API server, and metrics-server, verify kubelets with the current bundle. What does so is left alone. */
export async function applyTrust(given: Context, options: TrustOptions = {}): Promise<TrustReport> {
  const { force = false, settleMs = 0, apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS } = options
  const { dir } = given.folder
  const view = requireCluster(given)
  const recorded = readTrustRecord(dir)
  const notices: string[] = []
  const objectTo = (error: CertletError, notice = error.message): void => {
    if (!force) throw error
    notices.push(notice)
  }

  const withCas = (cas: OwnCas): Context => ({ ...given, cas: { ...given.cas, ...cas } })
  const { withClusterCa } = options
  let context = withClusterCa === undefined ? given : withCas(await chooseClusterCas(given.cas, view, withClusterCa))
  const { clusterCas } = context.cas
  const reports = await readControlPlanes(context, controlPlanesOf(context))
  // Not even --force passes these: it would hand a withdrawn CA to every client.
  if (!options.replaceCa) refuseIfAnyNodeDisagrees(reports, context.cas)
  if (options.withClusterCa === undefined) refuseWithdrawnClusterCa(reports, clusterCas)
  const others = await findOtherCas(context, view, reports)
  const readiness = await checkKubelets(context, view, {
    otherCas: others.usable,
    replaceCa: options.replaceCa === true,
  })
  context = withCas(withOtherCas(context.cas, others, readiness))
  if (readiness.passing.length === 0 && readiness.failing.length > 0) throw notReadyError(readiness)
  if (readiness.failing.length > 0) objectTo(notReadyError(readiness), describeFailing(readiness))
  const unrecorded = unrecordedControlPlanes(context)
  if (unrecorded.length > 0) objectTo(notRecorded(unrecorded))
  let { controlPlanes: planes, failures } = await surveyControlPlanes(context, filesToVerify, timeoutMs)
  const restored = await restoreBackups(context, planes, timeoutMs)
  if (restored.length > 0)
    ({ controlPlanes: planes, failures } = await surveyControlPlanes(context, filesToVerify, timeoutMs))
  notices.push(...restored)
  for (const { error } of failures) objectTo(error, `left as it is: ${error.message}`)
  const flagPath = commonFlagPath(planes)
  const planClients = () =>
    planClientTrust(context, view, { bundlePem: toPem(clientBundle(context.cas)), flagPath, timeoutMs })
  // Planned now too, so that a missing right stops the command before anything restarts.
  let clients = await planClients()

  warnOfOutage(context, planes)
  if (!context.dryRun) {
    await pinCluster(context.folder, view)
    // Before the change, so that the record never says too little.
    // But it names a cluster CA only while every client has it: certificates are judged by that.
    const kept = recorded?.clusterCas?.filter((ca) => among(clusterCas, ca))
    if (recorded?.flagPath !== flagPath || kept?.length !== recorded.clusterCas?.length)
      await writeTrustRecord(dir, { flagPath, clusterCas: kept })
  }
  const apiServers: ApiServerResult[] = []
  for (const plane of planes) {
    const own = context.cluster.node(plane.spec.name)?.name
    const witness = (readiness.passing.find(({ node }) => node === own) ?? readiness.passing[0])?.node
    try {
      apiServers.push(
        await updateApiServer(context, plane, { timeoutMs, settleMs, proofNode: witness, repairing: false }),
      )
    } catch (error) {
      if (!recorded && (await noneVerifies(context))) await writeTrustRecord(dir, undefined)
      throw error
    }
  }
  if (apiServers.some(({ outcome }) => outcome === 'changed')) {
    await awaitApi(view, timeoutMs)
    clients = await planClients()
  }
  const steps = await applySteps(context, clients.steps)
  if (options.withClusterCa && !context.dryRun) await writeTrustRecord(dir, { flagPath, clusterCas })
  await awaitMirrorPods(context, planes)
  if (readiness.onOtherCas.length > 0) {
    const names = listed(readiness.onOtherCas.map(({ node }) => node))
    const rotate = `certlet certs rotate${options.replaceCa ? ' --replace-ca' : ''}`
    notices.push(`${names} pass by another CA, which clients keep. Now run ${rotate}, and then certlet trust apply.`)
  }
  return { apiServers, steps, notices: [...notices, ...clients.notices], firstExpiry: readiness.passing[0] }
}

/** The same, where a failed change may have left the only API server down: its backup is put back first. */
export async function connectAndApplyTrust(
  context: Context,
  view: () => Promise<ClusterApi>,
  options: TrustOptions,
): Promise<TrustReport> {
  const { apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS } = options
  const api = await view().catch(async (error: unknown) => {
    if (error instanceof InputError) throw error
    const { controlPlanes: planes } = await surveyControlPlanes(context, async () => undefined, timeoutMs)
    const restored = await restoreBackups(context, planes, timeoutMs)
    for (const notice of restored) context.progress.warn(notice)
    if (restored.length === 0 || context.dryRun) throw error
    return view()
  })
  context.cluster.use(api)
  return applyTrust(context, options)
}

/** The record names the cluster's CA only once every API server has it, so if none has it, it was withdrawn since. */
function refuseWithdrawnClusterCa(reports: ControlPlaneReports, clusterCas: readonly Certificate[]): void {
  const bundles = apiServerVerifiers(reports).known.filter(({ trusted }) => trusted.length > 0)
  if (bundles.length === 0 || clusterCas.every((ca) => bundles.some(({ trusted }) => among(trusted, ca)))) return
  throw new CertletError(
    'folder-behind',
    "the API servers no longer trust the cluster's CA, and this checkout would put it back",
    `Bring this checkout up to date (git pull). To trust it again: ${WITH_CLUSTER_CA}`,
  )
}

function requireCluster({ cluster }: Context): ClusterApi {
  if (cluster.api) return cluster.api
  const hint = 'Give a kubeconfig whose API server answers: --kubeconfig or KUBECONFIG.'
  throw new InputError('no-kubeconfig', 'changing what the API servers trust needs the Kubernetes API', hint)
}

async function chooseClusterCas(cas: OwnCas, { client }: ClusterApi, wanted: boolean): Promise<OwnCas> {
  const present = await publishedClusterCas(client)
  if (wanted && present.length === 0) {
    const cause = "the ConfigMap kube-system/kube-root-ca.crt does not hold the cluster's CA"
    throw new CertletError('no-cluster-ca', cause, 'kube-controller-manager writes it: see that it runs.')
  }
  const clusterCas = wanted ? present : []
  return { ...cas, clusterCas, withdrawn: [...cas.clusterCas, ...present].filter((ca) => !among(clusterCas, ca)) }
}

function notRecorded(names: readonly string[]): CertletError {
  return new CertletError(
    'control-plane-not-recorded',
    `not recorded as control planes, so their API servers would not verify: ${listed(names)}`,
    `Record each: certlet node edit ${names[0]} --role control-plane`,
  )
}

/** kubeadm's ClusterConfiguration has one value for all control planes. */
function commonFlagPath(planes: readonly ControlPlaneNode[]): string {
  const [path, other] = new Set(planes.map(({ server }) => server.bundlePath))
  if (path === undefined) throw noApiServer('no recorded control plane has an API server that certlet can change')
  if (other === undefined) return path
  const hint = 'Set apiServerPkiDir in certlet.yaml to a folder that all of them mount.'
  throw new CertletError('folders-differ', `the control planes would keep the bundle at ${path} and ${other}`, hint)
}

async function noneVerifies(context: Context): Promise<boolean> {
  const { controlPlanes: planes, failures } = await surveyControlPlanes(
    context,
    async () => undefined,
    context.timeoutMs,
  )
  return failures.length === 0 && planes.every(({ server }) => server.manifest.caFile !== server.bundlePath)
}
