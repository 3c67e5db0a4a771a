import { whyNoLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { asCertletError, type CertletError, messageOf } from '../errors.js'
import type { RemoteNode } from '../node/remote-node.js'
import { Gate } from '../rollout/gate.js'
import { inParallel, type WindowSize, windowOf } from '../rollout/limits.js'
import { Agenda } from './agenda.js'
import type { NodeResult, RunReport } from './result.js'
import { LANES, type Run } from './run.js'
import { NotStarted, Visit, type Waits } from './visit.js'

export interface RolloutOptions extends Waits {
  maxUnavailable: WindowSize
  maxFailures: number
}

/** For a command that changes one node. One that restarts something gives its own `settleMs`. */
export const ALONE: RolloutOptions = { maxUnavailable: { nodes: 1 }, maxFailures: 1, settleMs: 0, readyTimeoutMs: 0 }

const NO_POD_WAIT = 'without a kubeconfig, each node waits for --settle but not for its pods; see --kubeconfig'

export interface Job {
  work(node: RemoteNode, visit: Visit): Promise<NodeResult>
  /** False where nothing restarts, and so nothing can be proven first. */
  canary?: boolean
  anyMachine?: boolean
  /** What is said of a node that is skipped because the agenda passes it over. */
  passOver?(spec: NodeSpec): string
  /** Why the job is not done if this node is passed over. */
  passOverError?(spec: NodeSpec): CertletError | undefined
  /** What is said of a node whose login fails, if that is no failure of the job. */
  excuse?(spec: NodeSpec, error: CertletError): string | undefined
}

/**
 * Takes nodes through a job: a canary, then a sliding window, until done or past the failure budget.
 * A single node, given as it is, leaves nothing in the journal.
 */
export async function rollOut(run: Run, who: Agenda | NodeSpec, options: RolloutOptions, job: Job): Promise<RunReport> {
  const { progress, interrupt, readOnly } = run.options
  const specs = who instanceof Agenda ? who.specs : [who]
  const agenda = who instanceof Agenda ? who : undefined
  const window = windowOf(options.maxUnavailable, specs.length)
  const gate = new Gate(specs.length, { window, maxFailures: options.maxFailures, canary: job.canary ?? true })
  const line = {
    anyMachine: job.anyMachine ?? false,
    holdMs: options.settleMs && options.settleMs + options.readyTimeoutMs,
  }
  if (interrupt.aborted) gate.stop('interrupted')
  interrupt.addEventListener('abort', () => gate.stop('interrupted'))
  if (!readOnly) await agenda?.open()
  if (!run.cluster && options.settleMs > 0 && specs.length > window) progress.warn(NO_POD_WAIT)
  const passedOver = agenda?.passedOver ?? []
  progress.begin(specs.length + passedOver.length)
  const skipped = passedOver.map((spec): NodeResult => {
    const detail = (job.passOver ?? whyNoLogin)(spec)
    const error = job.passOverError?.(spec)
    const result: NodeResult = { name: spec.name, outcome: 'skipped', detail, error, ...(readOnly && { plan: [] }) }
    progress.finish(spec.name, result)
    return result
  })

  const nodes = await inParallel(specs, Math.max(window, LANES), async (spec): Promise<NodeResult> => {
    const { name } = spec
    if (gate.stopped) return { name, outcome: 'not-started' }
    const turn = gate.enter()
    const visit = new Visit(run, name, turn, options, agenda)
    let reached = false
    const work = (node: RemoteNode): Promise<NodeResult> => {
      reached = true
      return job.work(node, visit)
    }
    const result = await run.visit(spec, work, line).catch((error: unknown): NodeResult => {
      if (error instanceof NotStarted) return { name, outcome: 'not-started' }
      const detail = reached ? undefined : job.excuse?.(spec, asCertletError(error))
      if (detail) return { name, outcome: 'skipped', detail }
      return { name, outcome: 'failed', error: asCertletError(error) }
    })
    // Two windows at once would take twice as many nodes away.
    if (result.error?.code === 'busy') gate.stop('busy')
    // Each further try brings the account closer to being locked.
    if (result.error?.code === 'proxy-credentials') gate.stop('credentials')
    // A stop cuts the wait for pods short, so such a node is left for a resumed run to prove and wait for.
    const unsettled = gate.stopped && visit.verdict === 'proven' && options.settleMs > 0
    turn.leave(visit.verdict)
    if (!readOnly && !unsettled && !result.error && result.outcome !== 'not-started') {
      await agenda?.noteDone(name).catch((error: unknown) => visit.warnings.push(`not journalled: ${messageOf(error)}`))
    }
    const { leftOut, ...kept } = {
      ...result,
      ...(visit.cutShort && { proof: undefined }),
      error: result.error ?? visit.podTrouble ?? visit.cutShort,
      warnings: visit.warnings,
    }
    // A node can have thousands of addresses left out, and they are only ever shown here.
    progress.finish(name, { ...kept, leftOut: leftOut ?? [] })
    return kept
  })
  return {
    nodes: [...(agenda?.finished ?? []), ...nodes, ...skipped],
    stopped: gate.stopped,
    resumable: agenda !== undefined,
  }
}
