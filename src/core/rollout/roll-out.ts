import pMap from 'p-map'
import { asCertletError, type CertletError, messageOf } from '../../lib/errors.js'
import type { Context } from '../context/context.js'
import { CONCURRENCY } from '../context/node-connections.js'
import { whyNoLogin } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { Limits } from './admission.js'
import { KubeletReadiness } from './kubelet-readiness.js'
import { NodeTask, NotStarted, type Waits } from './node-task.js'
import { RolloutPlan } from './plan.js'
import type { NodeResult, RunReport } from './result.js'
import { describeEstimate, estimateRestarts, TimeLeft } from './time-left.js'
import { RolloutWindow, type WindowSize, windowOf } from './window.js'

export interface RolloutOptions extends Waits {
  maxUnavailable: WindowSize
  maxFailures: number
}

/** For a command that changes one node. One that restarts something gives its own `settleMs`. */
export const SINGLE_NODE: RolloutOptions = {
  maxUnavailable: { nodes: 1 },
  maxFailures: 1,
  settleMs: 0,
  readyTimeoutMs: 0,
}

const NO_POD_WAIT = 'without a kubeconfig, a restarted node waits for --settle but not for its pods; see --kubeconfig'

export interface Job {
  work(node: RemoteNode, task: NodeTask): Promise<NodeResult>
  /** False where nothing restarts, and so nothing can be proven first. */
  canary?: boolean
  /** It restarts at most a node's kubelet, for a new certificate. So a worker may give its slot up while it is watched. */
  restartsOnlyKubelets?: boolean
  anyMachine?: boolean
  /** The detail for a node that the plan excludes. */
  skipReason?(spec: NodeSpec): string
  /** The error for an excluded node, if the job is incomplete without it. */
  skipError?(spec: NodeSpec): CertletError | undefined
  /** The detail for a node whose login fails, if that only skips the node. */
  skipIfLoginFails?(spec: NodeSpec, error: CertletError): string | undefined
}

type Pace = Pick<Job, 'canary' | 'restartsOnlyKubelets'>

/** The limits of a job's rollout. Only the API can show that a node's pods are safe. */
function limitsOf(context: Context, total: number, options: RolloutOptions, job: Pace): Limits {
  const window = windowOf(options.maxUnavailable, total)
  const mayRelease = 'auto' in options.maxUnavailable && job.restartsOnlyKubelets && context.cluster.api
  // Each active node has a connection open.
  const maxActive = mayRelease && options.settleMs > 0 ? Math.max(2 * window, CONCURRENCY) : window
  return { window, maxActive, canary: job.canary ?? true }
}

/** "about 80s to 3m", for a plan that is made without a dry run of the rollout. */
export function describeRolloutTime(context: Context, restarts: number, options: RolloutOptions, job: Pace): string {
  return describeEstimate(estimateRestarts(restarts, options.settleMs, limitsOf(context, restarts, options, job)))
}

/**
 * Takes nodes through a job: a canary, then a sliding window, until done or past the failure budget.
 * Nodes that are given without a plan leave nothing in the journal.
 */
export async function rollOut(
  context: Context,
  target: RolloutPlan | NodeSpec | NodeSpec[],
  options: RolloutOptions,
  job: Job,
): Promise<RunReport> {
  const { progress, interrupt, dryRun } = context
  const specs = target instanceof RolloutPlan ? target.specs : [target].flat()
  const plan = target instanceof RolloutPlan ? target : undefined
  const limits = limitsOf(context, specs.length, options, job)
  const { window: size, maxActive = size } = limits
  const window = new RolloutWindow(specs.length, { ...limits, maxFailures: options.maxFailures })
  const readiness = job.restartsOnlyKubelets ? new KubeletReadiness() : undefined
  const timeLeft = new TimeLeft(specs.length, options.settleMs, limits)
  const showTimeLeft = (): void => {
    if (options.settleMs > 0 && !window.stopped) progress.timeLeft?.(timeLeft.milliseconds)
  }
  const connection = {
    anyMachine: job.anyMachine ?? false,
    holdMs: options.settleMs && options.settleMs + options.readyTimeoutMs,
  }
  if (!dryRun) await plan?.open()
  if (!context.cluster.api && options.settleMs > 0 && specs.length > size) progress.warn(NO_POD_WAIT)
  const excluded = plan?.excluded ?? []
  progress.begin(specs.length + excluded.length)
  const skipped = excluded.map((spec): NodeResult => {
    const detail = (job.skipReason ?? whyNoLogin)(spec)
    const error = job.skipError?.(spec)
    const result: NodeResult = { name: spec.name, outcome: 'skipped', detail, error, ...(dryRun && { plan: [] }) }
    progress.finish(spec.name, result)
    return result
  })

  async function rollOutTo(spec: NodeSpec): Promise<NodeResult> {
    const { name } = spec
    if (window.stopped) return { name, outcome: 'not-started' }
    const slot = window.enter()
    const mayRelease = maxActive > size && spec.role !== 'control-plane' && !context.cluster.node(name)?.controlPlane
    const task = new NodeTask(context, name, slot, options, { plan, readiness, mayRelease, onRestarted: showTimeLeft })
    timeLeft.noteBegin()
    let reached = false
    const work = (node: RemoteNode): Promise<NodeResult> => {
      reached = true
      return job.work(node, task)
    }
    const result = await context.connections.use(spec, work, connection).catch((error: unknown): NodeResult => {
      if (error instanceof NotStarted) return { name, outcome: 'not-started' }
      const detail = reached ? undefined : job.skipIfLoginFails?.(spec, asCertletError(error))
      if (detail) return { name, outcome: 'skipped', detail }
      return { name, outcome: 'failed', error: asCertletError(error) }
    })
    // Two windows at once would take twice as many nodes away.
    if (result.error?.code === 'busy') window.stop('busy')
    // Each further try brings the account closer to being locked.
    if (result.error?.code === 'proxy-credentials') window.stop('credentials')
    // A stop cuts the wait for pods short, so such a node is left for a resumed run to prove and wait for.
    const unsettled = window.stopped && task.verdict === 'proven' && task.restart && options.settleMs > 0
    slot.leave(task.verdict)
    timeLeft.noteEnd(task.restart && { tookMs: Date.now() - task.restart.beganAt, released: task.restart.released })
    if (timeLeft.anyRestarted) showTimeLeft()
    if (!dryRun && !unsettled && !result.error && result.outcome !== 'not-started') {
      await plan?.noteDone(name).catch((error: unknown) => task.warnings.push(`not journalled: ${messageOf(error)}`))
    }
    const { leftOut, ...kept } = {
      ...result,
      ...(task.cutShort && { proof: undefined }),
      error: result.error ?? task.podError ?? task.cutShort,
      warnings: task.warnings,
    }
    // A node can have thousands of addresses left out, and they are only ever shown here.
    progress.finish(name, { ...kept, leftOut: leftOut ?? [] })
    return kept
  }

  const stop = (): void => window.stop('interrupted')
  if (interrupt.aborted) stop()
  interrupt.addEventListener('abort', stop)
  const nodes = await pMap(specs, rollOutTo, { concurrency: Math.max(maxActive, CONCURRENCY) })
  interrupt.removeEventListener('abort', stop)
  const planned = nodes.filter((node) => node.outcome === 'not-started' && node.plan?.length).length
  return {
    ...(planned > 0 && limits.canary && { estimate: estimateRestarts(planned, options.settleMs, limits) }),
    nodes: [...(plan?.finished ?? []), ...nodes, ...skipped],
    stopped: window.stopped,
    resumable: plan !== undefined,
  }
}
