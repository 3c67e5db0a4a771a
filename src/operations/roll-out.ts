import { setTimeout as sleep } from 'node:timers/promises'
import type { NodeSpec } from '../cluster/model.js'
import { asCertletError } from '../errors.js'
import { type Applied, applyChange, type Change } from '../node/change.js'
import type { RemoteNode } from '../node/remote-node.js'
import { Gate, type Turn, type Verdict } from '../rollout/gate.js'
import { inParallel, type WindowSize, windowOf } from '../rollout/limits.js'
import type { NodeResult, RunReport } from './result.js'
import { LANES, type Run } from './run.js'

export interface RolloutOptions {
  maxUnavailable: WindowSize
  maxFailures: number
  settleMs: number
}

/** For a command that changes one node. */
export const ALONE: RolloutOptions = { maxUnavailable: { nodes: 1 }, maxFailures: 1, settleMs: 0 }

const VERDICTS: Record<Applied<unknown>['state'], Verdict> = {
  proven: 'proven',
  staged: 'untouched',
  undone: 'failed',
  unsure: 'stranded',
}

class NotStarted extends Error {}

/** One node's part in a rollout. */
export class Visit {
  verdict: Verdict = 'untouched'
  readonly warnings: string[] = []

  constructor(
    private readonly run: Run,
    private readonly name: string,
    private readonly turn: Turn,
    private readonly settleMs: number,
  ) {}

  step(doing: string): void {
    this.run.options.progress.step(this.name, doing)
  }

  /** Waits for a place in the window. If the run stops first, the node's work ends here. */
  async takeTurn(): Promise<void> {
    this.step('waiting')
    if (!(await this.turn.take())) throw new NotStarted()
  }

  async apply<Proof>(change: Change<Proof>): Promise<Applied<Proof>> {
    await this.takeTurn()
    const applied = await applyChange(change, { step: (doing) => this.step(doing), settle: () => this.#settle() })
    this.verdict = VERDICTS[applied.state]
    return applied
  }

  // Some seconds after a restart a kubelet marks its pods unready, so many restarts at once can empty a Service.
  async #settle(): Promise<boolean> {
    const { unneeded } = this.turn
    if (this.settleMs === 0 || unneeded.aborted) return false
    this.step('settling')
    await sleep(this.settleMs, undefined, { signal: unneeded }).catch(() => {})
    return true
  }
}

export interface Job {
  work(node: RemoteNode, visit: Visit): Promise<NodeResult>
  /** False where nothing restarts, and so nothing can be proven first. */
  canary?: boolean
  anyMachine?: boolean
}

/** Takes nodes through a job: a canary, then a sliding window, until done or past the failure budget. */
export async function rollOut(
  run: Run,
  specs: readonly NodeSpec[],
  { maxUnavailable, maxFailures, settleMs }: RolloutOptions,
  { work, canary = true, anyMachine = false }: Job,
): Promise<RunReport> {
  const { progress, interrupt } = run.options
  const window = windowOf(maxUnavailable, specs.length)
  const gate = new Gate(specs.length, { window, maxFailures, canary })
  if (interrupt.aborted) gate.stop('interrupted')
  interrupt.addEventListener('abort', () => gate.stop('interrupted'))
  progress.begin(specs.length)

  const nodes = await inParallel(specs, Math.max(window, LANES), async (spec): Promise<NodeResult> => {
    const { name } = spec
    if (gate.stopped) return { name, outcome: 'not-started' }
    const turn = gate.enter()
    const visit = new Visit(run, name, turn, settleMs)
    const result = await run
      .visit(spec, (node) => work(node, visit), { anyMachine, settleMs })
      .catch((error: unknown): NodeResult => {
        if (error instanceof NotStarted) return { name, outcome: 'not-started' }
        return { name, outcome: 'failed', error: asCertletError(error) }
      })
    result.warnings = visit.warnings
    turn.leave(visit.verdict)
    progress.finish(name, result)
    return result
  })
  return { nodes, stopped: gate.stopped }
}
