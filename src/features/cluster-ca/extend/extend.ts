// cluster ca extend: sign, record, bring every node to the record, then publish.
import { joinReports } from '../../../core/rollout/result.js'
import type { RolloutOptions } from '../../../core/rollout/roll-out.js'
import { asCertletError } from '../../../lib/errors.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import {
  bringToTargets,
  type CaChange,
  type CaName,
  type CaRecord,
  type ClusterContext,
  ControlPlaneAuthority,
  type ControlPlanes,
  caOf,
  caRecordOf,
  type Discovery,
  findOldAdminCopies,
  type Member,
  namesReachedByPod,
  objectionToPods,
  openControlPlanes,
  podsStartedBefore,
  type RenewReport,
  targetsOf,
  writeCaRecord,
} from '../../cluster-certs/index.js'
import { chooseCas, etcdOutageWarning, type NamedCa, requireAllControlPlanes } from '../choose.js'
import { distributeKeys } from '../keys/distribute.js'
import { extendedCa } from '../keys/extend.js'
import { areControlPlanesDone, isMissed } from '../pass-result.js'
import { publish } from '../published/publish.js'
import {
  casToExtend,
  earliestOf,
  isUnfinished,
  lastChangeOf,
  withExtension,
  withPublished,
  withReopened,
} from './plan.js'
import { caResults, type ExtendReport, type StalePods } from './report.js'

export interface ExtendOptions extends RolloutOptions {
  /** Empty for all that the cluster has. */
  names: readonly CaName[]
  lifetimeMs: number
  force: boolean
}

export async function extendCas(context: ClusterContext, options: ExtendOptions): Promise<ExtendReport> {
  const controlPlanes = await openControlPlanes(context, { lock: true })
  try {
    const discovery = await controlPlanes.discover()
    const { members } = controlPlanes
    const { cas, notices } = chooseCas(members, options.names)
    const heldOf = (name: CaName) => members.flatMap(({ pki }) => caOf(pki, name)?.certificates ?? [])
    const chosen = cas.map((ca) => earliestOf(ca, heldOf(ca.name)))
    const names = chosen.map(({ name }) => name)
    await requireAllControlPlanes(controlPlanes, discovery, names)
    const byPod = namesReachedByPod(context, [...members, ...discovery.workers])
    // A pass during a rotation also reissues from the new CA.
    const objection = objectionToPods(caRecordOf(members)?.rotation, byPod)
    if (objection) throw objection
    const record = await signExtensions(members, chosen, options.lifetimeMs)
    const warning = outageWarning(members, discovery, record)
    if (warning) context.progress.warn(warning)
    // The nodes are checked after a finished extension too: a worker may have joined with the earlier certificate.
    const report = record?.changes.some(({ kind }) => kind === 'extended')
      ? await applyExtensions(context, controlPlanes, record, options)
      : { ...joinReports(), error: undefined, notices: [] }
    const hasPods = names.includes('ca') && !report.error && !context.dryRun
    const stalePods = hasPods ? await findStalePods(context, controlPlanes) : undefined
    return { ...report, notices: [...notices, ...report.notices], cas: caResults(chosen, record), stalePods }
  } finally {
    await controlPlanes.close()
  }
}

/** Returns the record as it should be. Nothing changes on a node, so a dry run signs too. */
async function signExtensions(members: readonly Member[], chosen: readonly NamedCa[], lifetimeMs: number) {
  const authority = new ControlPlaneAuthority(members)
  let record = withReopened(caRecordOf(members), chosen)
  for (const ca of casToExtend(chosen, record, lifetimeMs)) {
    const extended = await extendedCa(ca.certificate, lifetimeMs, authority)
    record = withExtension(record, { ...ca, extended }, lifetimeMs)
  }
  return record
}

function outageWarning(members: readonly Member[], discovery: Discovery, record: CaRecord | undefined) {
  const isPending = (change: CaChange | undefined) => change?.kind === 'extended' && !change.publishedAt
  if (!isPending(lastChangeOf(record, 'etcd-ca'))) return undefined
  const hasBegun = isPending(lastChangeOf(caRecordOf(members), 'etcd-ca'))
  return etcdOutageWarning(members, discovery, hasBegun ? 'load' : 'begin')
}

async function applyExtensions(
  context: ClusterContext,
  controlPlanes: ControlPlanes,
  record: CaRecord,
  options: ExtendOptions,
): Promise<RenewReport> {
  const { members, api } = controlPlanes
  const unfinished = record.changes.filter(isUnfinished)
  const unpublished = unfinished.filter(({ publishedAt }) => !publishedAt).map(({ name }) => name)
  const toRecord = unfinished.length > 0 && !context.dryRun
  if (toRecord) await save(members, record)
  const report = await bringToTargets(context, controlPlanes, { ...options, targets: targetsOf(record) })
  // A controller manager that still has the earlier CA would publish it again. A worker that is off holds nothing up.
  if (!toRecord || report.error || !(await areControlPlanesDone(controlPlanes, report))) return report
  try {
    const notices = unpublished.length > 0 ? await publish(context, api, targetsOf(record)) : []
    if (unpublished.includes('ca')) notices.push(...kubeletBundleNotices(members))
    await writeCaRecord(members, withPublished(record, !report.nodes.some(isMissed)))
    return { ...report, notices: [...report.notices, ...notices, ...(await findOldAdminCopies(context, members))] }
  } catch (error) {
    return { ...report, error: asCertletError(error) }
  }
}

async function save(members: readonly Member[], record: CaRecord): Promise<void> {
  const { rotation } = await writeCaRecord(members, record)
  // During a rotation the controller manager signs with a kept copy of the old CA, which needs the new date too.
  if (rotation && !rotation.clientsRefused)
    await distributeKeys(members, rotation.cas, { compromised: rotation.path === 'compromised' })
}

/** After `trust apply --with-cluster-ca`, the cluster folder and the ConfigMap kubelet-ca hold the CA too. */
function kubeletBundleNotices(members: readonly Member[]): string[] {
  const copies = members.flatMap(({ pki }) => pki.caCopies)
  const cas = members.flatMap(({ pki }) => caOf(pki, 'ca')?.certificates ?? [])
  const bundles = copies.filter(({ path }) => path.endsWith('/kubelet-ca.crt'))
  if (!bundles.some(({ certificates }) => sharesCa(certificates, cas))) return []
  return [
    "The clients of kubelets trust the cluster's CA too. Update their copy: certlet trust apply --with-cluster-ca",
  ]
}

async function findStalePods(
  { progress }: ClusterContext,
  controlPlanes: ControlPlanes,
): Promise<StalePods | undefined> {
  const change = lastChangeOf(caRecordOf(controlPlanes.members), 'ca')
  if (change?.kind !== 'extended' || !change.publishedAt) return undefined
  try {
    const names = await podsStartedBefore(controlPlanes.api, new Date(change.publishedAt))
    return { names, deadline: change.from.notAfter }
  } catch (error) {
    progress.fail(asCertletError(error))
    return undefined
  }
}
