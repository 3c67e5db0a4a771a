import { setMaxListeners } from 'node:events'
import { type Counts, type Limits, mayEnter, mayRestart } from './admission.js'

/**
 * A number of nodes, or a share of those in the run. Unless it is `auto`, it also limits how many are watched after a
 * restart: an operator who names a size relies on no more nodes than that being down, even if they all crash.
 */
export type WindowSize = { nodes: number } | { percent: number; auto?: true }

export const MAX_WINDOW = 64

export function windowOf(size: WindowSize, total: number): number {
  const wanted = 'nodes' in size ? size.nodes : Math.floor((total * size.percent) / 100)
  return Math.min(Math.max(wanted, 1), MAX_WINDOW)
}

/**
 * How a node's work ended, for the failure budget. `untouched` covers a node that was skipped, unreachable or
 * refused. `in-doubt` is a failure whose revert could not be proven.
 */
export type Verdict = 'proven' | 'untouched' | 'failed' | 'in-doubt'

// A node in doubt has failed twice: in the change, and in the revert.
const FAILURES: Record<Verdict, number> = { proven: 0, untouched: 0, failed: 1, 'in-doubt': 2 }

export type Slot = ReturnType<RolloutWindow['enter']>

export type StopReason = 'failures' | 'interrupted' | 'busy' | 'credentials' | 'control-plane'

interface Entrant {
  admit?: (admitted: boolean) => void
  holding: boolean
  restarting: boolean
}

/** Decides who may change next. Nodes may connect and read facts early, but change only once they have had a slot. */
export class RolloutWindow {
  stopped: StopReason | undefined
  readonly #waiting: Entrant[] = []
  readonly #active = new Set<Entrant>()
  /** Active nodes that wait for the first restarted node to pass its watch. */
  readonly #delayed: { entrant: Entrant; willRestart(): boolean; resolve(begun: boolean): void }[] = []
  readonly #unneeded = new AbortController()
  #notYetEntered: number
  #failures = 0
  #passed = 0
  #anyProven = false
  #anyFailed = false

  constructor(
    total: number,
    private readonly limits: Limits & { maxFailures: number },
  ) {
    this.#notYetEntered = total
    setMaxListeners(0, this.#unneeded.signal)
  }

  enter() {
    const entrant: Entrant = { holding: false, restarting: false }
    const update = (change: Partial<Entrant>): void => {
      Object.assign(entrant, change)
      this.#advance()
    }
    this.#waiting.push(entrant)
    this.#notYetEntered--
    return {
      /** Aborted once no node is waiting for a slot, so that holding one protects nothing. */
      unneeded: this.#unneeded.signal,
      /** Waits for a slot in the window. False if the run has stopped. */
      take: () => new Promise<boolean>((admit) => (this.#active.has(entrant) ? admit(true) : update({ admit }))),
      /** Call it with the slot, before the change. False if the run stopped while it had to wait. */
      beginChange: (willRestart: () => boolean) => this.#beginChange(entrant, willRestart),
      /** What the change did, which may not be what was expected. */
      noteRestart: (restarting: boolean) => update({ restarting }),
      /** Gives the slot up while the node is watched, or takes it back. That never waits, so it may overfill the window. */
      hold: (holding: boolean) => update({ holding }),
      /** Takes effect at once. The verdict comes only after the revert. */
      noteFailure: () => {
        this.#anyFailed = true
      },
      leave: (verdict: Verdict) => this.#leave(entrant, verdict),
    }
  }

  stop(reason: StopReason): void {
    this.stopped ??= reason
    this.#advance()
  }

  get #counts(): Counts {
    const active = [...this.#active]
    return {
      active: active.length,
      holding: active.filter(({ holding }) => holding).length,
      restarting: active.filter(({ restarting }) => restarting).length,
      passed: this.#passed,
      anyProven: this.#anyProven,
      anyFailed: this.#anyFailed,
    }
  }

  async #beginChange(entrant: Entrant, willRestart: () => boolean): Promise<boolean> {
    if (entrant.restarting || mayRestart(this.#counts, this.limits)) {
      entrant.restarting ||= willRestart()
      return true
    }
    return new Promise((resolve) => {
      this.#delayed.push({ entrant, willRestart, resolve })
      this.#advance()
    })
  }

  #leave(entrant: Entrant, verdict: Verdict): void {
    if (!this.#active.delete(entrant)) this.#waiting.splice(this.#waiting.indexOf(entrant), 1)
    if (verdict === 'proven') this.#anyProven = true
    if (verdict === 'proven' && entrant.restarting) this.#passed++
    this.#failures += FAILURES[verdict]
    if (this.#failures > 0) this.#anyFailed = true
    if (this.#failures > this.limits.maxFailures) this.stopped ??= 'failures'
    this.#advance()
  }

  #advance(): void {
    this.#resumeDelayed()
    if (this.stopped) for (const entrant of this.#waiting) entrant.admit?.(false)
    else this.#admit()
    if (this.stopped || this.#notYetEntered + this.#waiting.length === 0) this.#unneeded.abort()
  }

  #resumeDelayed(): void {
    while (this.stopped || mayRestart(this.#counts, this.limits)) {
      const next = this.#delayed.shift()
      if (!next) return
      next.entrant.restarting = next.willRestart()
      next.resolve(!this.stopped)
    }
  }

  #admit(): void {
    // One at a time, the order is the inventory's. In a wider window a slow login holds nobody up.
    const inOrder = this.limits.window === 1 || (this.limits.canary && !this.#anyProven)
    while (mayEnter(this.#counts, this.limits)) {
      const index = inOrder ? 0 : this.#waiting.findIndex(({ admit }) => admit)
      const entrant = this.#waiting[index]
      if (!entrant?.admit) return
      this.#waiting.splice(index, 1)
      this.#active.add(entrant)
      entrant.holding = true
      entrant.admit(true)
    }
  }
}
