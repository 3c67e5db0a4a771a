import type { Context } from '../../../core/context/context.js'
import type { Applied, Change } from '../../../core/node/apply-change.js'
import type { CaFacts, Facts } from '../../../core/node/facts.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError, interruptedError } from '../../../lib/errors.js'
import { withNodeName } from '../errors.js'
import { API_SERVER_TIMEOUT_MS, discardBackupsChange, restartChange, resumedChange, type Target } from './change.js'
import { diffOf, filesToVerify, manifestToRestore } from './desired-files.js'
import { inspectApiServer, proveApiServer } from './inspect.js'
import { MANIFEST } from './manifest.js'
import { type ControlPlaneNode, type FilePlanner, surveyControlPlanes } from './survey.js'
export interface RestartOptions {
  /** The longest wait for one API server, or for metrics-server, to come back. */
  apiServerTimeoutMs?: number
  /** For how long a new API server must keep its process. */
  settleMs?: number
  /** The Node whose kubelet a control plane's API server must reach. Without one, it need only be ready. */
  proofNodeFor?(controlPlane: string): string | undefined
  /** Keep the new files if the API server was down before and still is. */
  keepIfStillDown?: boolean
  /** The API server has only just joined, so its old process need not wait for its clients to leave. */
  isNew?: boolean
}

export interface ApiServerResult {
  name: string
  outcome: 'changed' | 'skipped' | 'not-started'
  /** From its first failed readiness check to the new one's first good one. Undefined if it was not restarted. */
  awayMs?: number | undefined
  diff: string
}

/** Changes the API servers of the recorded control planes, one at a time. */
export class ApiServerUpdater {
  readonly timeoutMs: number
  /** One for each change of an earlier run that was reverted. */
  readonly notices: string[] = []

  constructor(
    private readonly context: Context,
    private readonly options: RestartOptions,
  ) {
    this.timeoutMs = options.apiServerTimeoutMs ?? API_SERVER_TIMEOUT_MS
  }

  /** Surveys the control planes once their unfinished changes are ended. With `onError`, it goes on if that fails. */
  async survey(planFiles: FilePlanner, onError?: (error: unknown) => void) {
    const first = await surveyControlPlanes(this.context, planFiles, this.timeoutMs)
    if (!first.controlPlanes.some(hasUnfinishedChange)) return first
    await this.endUnfinishedChanges(first.controlPlanes).catch(onError)
    return surveyControlPlanes(this.context, planFiles, this.timeoutMs)
  }

  /** Confirms or reverts each change that an earlier run left unfinished. */
  async endUnfinishedChanges(controlPlanes: readonly ControlPlaneNode[]): Promise<void> {
    for (const controlPlane of controlPlanes.filter(hasUnfinishedChange)) {
      const { spec, server, ready } = controlPlane
      const earlier = manifestToRestore(server)
      // While the API server is down, a backup that certlet cannot use may still help the operator.
      if (!earlier && !ready) continue
      const why = ready ? 'an earlier run left a change unfinished' : 'its API server was down after a failed change'
      if (this.context.dryRun) {
        const plan = ready ? 'that would first be confirmed or reverted' : 'that would first be reverted'
        if (earlier) this.notices.push(`${spec.name}: ${why}, so ${plan}`)
        continue
      }
      const applied = await this.#apply(controlPlane, (target) =>
        earlier ? resumedChange(target, earlier, !ready) : discardBackupsChange(target),
      )
      const failure = failureOf(applied)
      if (!failure) continue
      // A change that has just failed its proof would fail again, at the cost of two more restarts.
      const failedProof = ready && ['api-server-unproven', 'did-not-settle'].includes(failure.code)
      if (applied.state !== 'undone' || failedProof) throw withNodeName(spec.name, failure)
      this.notices.push(`${spec.name}: ${why}, so the earlier manifest was put back`)
    }
  }

  /** Gives an API server its desired files, or throws. One that needs no change must still pass the proof. */
  async update(controlPlane: ControlPlaneNode): Promise<ApiServerResult> {
    const { connections, progress, dryRun } = this.context
    const { spec, server, desired } = controlPlane
    const { name } = spec
    const proofNode = this.options.proofNodeFor?.(name)
    if (!desired && proofNode) {
      await connections
        .use(spec, (node) => proveApiServer(node, server.manifest, proofNode))
        .catch((error: unknown) => Promise.reject(withNodeName(name, error)))
        .finally(() => progress.finish(name))
    }
    if (!desired) return { name, outcome: 'skipped', diff: '' }
    const diff = await diffOf(name, server, desired)
    if (dryRun) return { name, outcome: 'not-started', diff }
    const { keepIfStillDown = false } = this.options
    const applied = await this.#apply(controlPlane, (target) => restartChange(target, desired, keepIfStillDown))
    const failure = failureOf(applied)
    if (failure) throw withNodeName(name, failure)
    return { name, outcome: 'changed', awayMs: awayMsOf(applied), diff }
  }

  warnOfOutage(controlPlanes: readonly ControlPlaneNode[]): void {
    const outage = describeOutage(controlPlanes)
    if (outage) this.context.progress.warn(outage)
  }

  /** Logs in, and applies one change. The caller reports a change that failed. */
  async #apply({ spec, server }: ControlPlaneNode, plan: (target: Target) => Change<void>): Promise<Applied<void>> {
    const { name } = spec
    const { settleMs = 0, proofNodeFor, isNew } = this.options
    let applied: Applied<void> | undefined
    const work = async (node: RemoteNode, task: NodeTask): Promise<NodeResult> => {
      const facts = await node.inspect()
      const change = plan({ node, facts, server, timeoutMs: this.timeoutMs, proofNode: proofNodeFor?.(name), isNew })
      applied = await task.apply(change)
      if (applied.report?.values.get('kubelet_restarted'))
        task.warnings.push('its kubelet did not replace the API server, and was restarted')
      if (failureOf(applied) || !change.transaction.activate) return { name, outcome: 'not-started' }
      if (applied.state === 'staged') task.warnings.push('its API server was down before the change, and still is')
      const awayMs = awayMsOf(applied)
      const detail = awayMs === undefined ? undefined : `its API server was away for ${formatDuration(awayMs)}`
      return { name, outcome: 'changed', detail }
    }
    const { nodes } = await rollOut(this.context, spec, { ...SINGLE_NODE, settleMs }, { work })
    if (nodes[0]?.error) throw withNodeName(name, nodes[0].error)
    if (!applied) throw interruptedError()
    return applied
  }
}

/** Undefined unless the only running API server is to restart. */
export function describeOutage(controlPlanes: readonly ControlPlaneNode[]): string | undefined {
  const [only, second] = controlPlanes.filter(({ ready }) => ready)
  if (!only?.desired || second) return undefined
  const away = formatDuration((only.server.manifest.graceSeconds + 15) * SECOND)
  return `${only.spec.name} has the only running API server: the API will be away for about ${away}. Pods keep running`
}

export const hasUnfinishedChange = ({ server }: ControlPlaneNode): boolean =>
  server.unfinished !== undefined || server.backup !== undefined

function awayMsOf({ report }: Applied<void>): number | undefined {
  const seconds = report?.values.get('away_seconds') ?? ''
  return /^\d{1,6}$/.test(seconds) ? Number(seconds) * SECOND : undefined
}

function failureOf(applied: Applied<void>): CertletError | undefined {
  if (applied.state !== 'undone' && applied.state !== 'unsure') return undefined
  const { code, message, hint } = applied.error
  if (applied.state === 'undone') return new CertletError(code, `${message}; the earlier API server is back`, hint)
  if (code === 'api-server-stuck' || code === 'backup-left') return applied.error
  const check = `Check that node now: ${MANIFEST}, and the API server's log in /var/log/pods. Then run this again.`
  return new CertletError(code, message, check)
}

/**
 * A control plane that joined by kubeadm alone has started on an empty bundle, and rejects every kubelet.
 * This gives its API server the bundle and restarts it. Returns the node's CA files as they are afterwards.
 */
export async function fillEmptyBundle(
  { cas, folder, cluster }: Pick<Context, 'cas' | 'folder' | 'cluster'>,
  node: RemoteNode,
  facts: Facts,
  task: NodeTask,
): Promise<CaFacts> {
  const { name } = node.spec
  const server = await inspectApiServer(node, API_SERVER_TIMEOUT_MS)
  const desired = server?.running && (await filesToVerify(node, server, cas))
  if (!server || !desired) return facts.ca
  await task.waitForSlot()
  // A kubelet that still serves its earlier certificate would prove nothing.
  const proofNode = folder.state.get(name).awaitingRestart === undefined ? cluster.node(name)?.name : undefined
  const target = { node, facts: await node.inspect(), server, timeoutMs: API_SERVER_TIMEOUT_MS, proofNode }
  const applied = await task.apply(restartChange(target, desired, true))
  const failure = failureOf(applied)
  if (failure) throw failure
  const awayMs = awayMsOf(applied)
  const away = awayMs === undefined ? '' : `, and was away for ${formatDuration(awayMs)}`
  task.warnings.push(`its API server lacked the bundle, so it was restarted${away}`)
  return { ...facts.ca, apiBundle: desired.bundle }
}
