import { formatDuration, SECOND } from '../../lib/duration.js'
import { estimateMs, type Limits } from './admission.js'

/** The shortest and the longest likely time, in milliseconds. */
export type Estimate = readonly [number, number]

/** For the key, the restart and the proofs. */
const WORK_MS = SECOND

/** For a run in which each of these nodes restarts. It is shortest if none of them has to hold its slot. */
export function estimateRestarts(nodes: number, settleMs: number, limits: Limits): Estimate {
  const taking = (holdingShare: number): number =>
    estimateMs({ nodes, passed: 0, nodeMs: settleMs + WORK_MS, holdingShare }, limits)
  return [taking(0), taking(1)]
}

/** "about 80s to 3m". */
export function describeEstimate(estimate: Estimate): string {
  return `about ${[...new Set(estimate.map(formatDuration))].join(' to ')}`
}

/** Predicts the rest of a rollout from the nodes so far. */
export class TimeLeft {
  #begun = 0
  #ended = 0
  #restarted = 0
  #released = 0
  #restartsMs = 0

  constructor(
    private readonly total: number,
    private readonly settleMs: number,
    private readonly limits: Limits,
  ) {}

  noteBegin(): void {
    this.#begun++
  }

  /** Without `restart` for a node that restarted nothing. */
  noteEnd(restart?: { tookMs: number; released: boolean }): void {
    this.#ended++
    if (!restart) return
    this.#restarted++
    this.#restartsMs += restart.tookMs
    if (restart.released) this.#released++
  }

  /** Until then, the pace so far predicts better. */
  get anyRestarted(): boolean {
    return this.#restarted > 0
  }

  get milliseconds(): number {
    const restarted = this.#restarted
    const restartingShare = 1 - (this.#ended - restarted) / this.#begun
    const forecast = {
      nodes: this.#begun - this.#ended + (this.total - this.#begun) * restartingShare,
      passed: restarted,
      nodeMs: restarted > 0 ? this.#restartsMs / restarted : this.settleMs + WORK_MS,
      holdingShare: restarted > 0 ? 1 - this.#released / restarted : 1,
    }
    return estimateMs(forecast, this.limits)
  }
}
