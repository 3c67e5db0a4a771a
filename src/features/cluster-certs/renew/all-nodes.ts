// The order of a renewal: control planes, then kubeadm's record of the API server's names, then workers.
import type { Context } from '../../../core/context/context.js'
import { joinReports, type RunReport, reportOf } from '../../../core/rollout/result.js'
import { parseDuration, YEAR } from '../../../lib/duration.js'
import { asCertletError, type CertletError, tryOr } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { ClusterConfiguration, KUBEADM_CONFIG } from '../../../lib/kube/cluster-configuration.js'
import { textAt } from '../../../lib/kube/json.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import type { ControlPlanes } from '../access/control-planes.js'
import type { Discovery } from '../access/discover.js'
import { isSelected, selectTargets, type Targets } from '../access/select.js'
import { notStarted, unreachedResults } from '../change/rollout.js'
import { ControlPlaneAuthority } from '../issue/authority.js'
import { renewControlPlanes } from './control-planes.js'
import type { RenewalResult } from './node-plan.js'
import type { Renewal, RenewOptions, RunOptions } from './options.js'
import { planSanChange, refuseSansWithoutApi } from './sans.js'
import { renewWorkers } from './workers.js'

export interface RenewReport extends RunReport {
  /** What failed apart from the nodes, such as the API. */
  error: CertletError | undefined
  /** What the operator must know, or still do. */
  notices: string[]
}

/** A login to an external etcd that is left out does not keep the rest of a control plane from being renewed. */
const hasWorked = ({ error, isOtherwiseDone }: RenewalResult): boolean => !error || isOtherwiseDone === true

const isUpToDate = (result: RenewalResult): boolean =>
  ['renewed', 'changed', 'skipped'].includes(result.outcome) && hasWorked(result)

export async function renewAll(
  context: Context,
  controlPlanes: ControlPlanes,
  discovered: Discovery,
  options: RunOptions,
): Promise<RenewReport> {
  const { members, api } = controlPlanes
  const renewal = { ...options, members, authority: new ControlPlaneAuthority(members) }
  let discovery = discovered
  let repaired = joinReports()
  if (discovery.apiError) {
    refuseSansWithoutApi(options, discovery.apiError)
    const chosen = members.filter((member) => isSelected(options, member))
    repaired = await renewControlPlanes(context, chosen, renewal)
    // One that was skipped may have ended a killed run's change, which can bring the API back too.
    const working = context.dryRun ? [] : repaired.nodes.filter(hasWorked)
    const waitMs = working.some(({ restarted }) => restarted) ? context.timeoutMs : 0
    if (working.length > 0) discovery = await controlPlanes.discover({ waitMs })
    if (discovery.apiError) return withoutApi(context, repaired, controlPlanes, discovery, options)
  }
  try {
    const lifetimeMs = options.lifetimeMs ?? (await configuredLifetime(api))
    const rest = await renewRest(context, controlPlanes, discovery, { ...renewal, lifetimeMs }, repaired)
    return { ...rest, ...joinReports(repaired, rest) }
  } catch (error) {
    if (repaired.nodes.length === 0) throw error
    return { ...repaired, error: asCertletError(error), notices: [] }
  }
}

/** With the API answering, and so with every node known. */
async function renewRest(
  context: Context,
  controlPlanes: ControlPlanes,
  discovery: Discovery,
  renewal: Renewal,
  repaired: RunReport,
): Promise<RenewReport> {
  const chosen = selectTargets(controlPlanes, discovery, renewal)
  const sans = await planSanChange(renewal, controlPlanes, discovery)
  const remaining = chosen.members.filter(({ spec }) => !repaired.nodes.some(({ name }) => name === spec.name))
  const renewed = await renewControlPlanes(context, remaining, renewal)
  const unreached = reportOf(context.progress, unreachedResults(chosen))
  const notices = sans?.notices ?? []
  if (context.dryRun && sans?.diff) notices.push(`kubeadm-config would change:\n${sans.diff}`)
  const results = [...repaired.nodes, ...renewed.nodes]
  const isProven = results.every(isUpToDate)
  const error =
    isProven && !context.dryRun ? await sans?.updateKubeadmConfig().then(() => undefined, asCertletError) : undefined
  if (sans && isProven && !context.dryRun && !error) notices.unshift(sans.summary)
  const which = workersToStart({ nodes: results, stopped: renewed.stopped }, chosen, renewal.isCaChange)
  const workers =
    which === 'none'
      ? reportOf(context.progress, notStarted(chosen.workers))
      : await renewWorkers(context, chosen.workers, renewal, { onlyDown: which === 'down' })
  return { ...joinReports(renewed, unreached, workers), error, notices }
}

export function workersToStart(
  controlPlanes: Pick<RunReport, 'nodes' | 'stopped'>,
  { unreachable }: Pick<Targets, 'unreachable'>,
  isCaChange: boolean,
): 'all' | 'down' | 'none' {
  // A control plane that is not at the targets may refuse a worker that is.
  if (isCaChange && (unreachable.length > 0 || !controlPlanes.nodes.every(hasWorked))) return 'none'
  // Otherwise one control plane's trouble is no reason to leave a worker down.
  if (controlPlanes.stopped === 'control-plane') return 'down'
  return controlPlanes.stopped ? 'none' : 'all'
}

/** A login cannot be proven without the API, so workers wait for the next run. */
function withoutApi(
  { dryRun, progress }: Context,
  repaired: RunReport,
  controlPlanes: ControlPlanes,
  discovery: Discovery,
  options: RenewOptions,
): RenewReport {
  const isChosen = (node: Parameters<typeof isSelected>[1]): boolean => isSelected(options, node)
  const unreachable = controlPlanes.unreachable.filter(isChosen)
  const unreached = reportOf(progress, unreachedResults({ unreachable, unseen: [] }))
  if (dryRun && repaired.nodes.some(({ plan }) => plan?.length)) {
    const notices = ['The API does not answer now. Once it does, the other nodes are found and repaired too.']
    return { ...joinReports(repaired, unreached), error: undefined, notices }
  }
  const workers = reportOf(progress, notStarted(discovery.workers.filter(isChosen)))
  // A control plane's own error says more.
  const error = repaired.nodes.some((node) => node.error) ? undefined : discovery.apiError
  return { ...joinReports(repaired, unreached, workers), error, notices: [] }
}

/** kubeadm writes its default of a year into every configuration, so that value is nobody's choice. */
async function configuredLifetime(api: KubeClient): Promise<number | undefined> {
  const map = await api.find<ConfigMap>(KUBEADM_CONFIG)
  const period = map && tryOr(undefined, () => textAt(new ClusterConfiguration(map).plain, 'certificateValidityPeriod'))
  const lifetimeMs = parseDuration(period ?? '')
  return lifetimeMs && lifetimeMs !== YEAR ? lifetimeMs : undefined
}
