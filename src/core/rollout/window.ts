import { setMaxListeners } from 'node:events'

/** A number of nodes, or a share of those in the run. */
export type WindowSize = { nodes: number } | { percent: number }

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

interface Limits {
  window: number
  maxFailures: number
  /** Whether to go one at a time until a node is proven. */
  canary: boolean
}

export type Slot = ReturnType<RolloutWindow['enter']>

export type StopReason = 'failures' | 'interrupted' | 'busy' | 'credentials' | 'control-plane'

interface Entrant {
  admit?: (admitted: boolean) => void
  inside: boolean
}

/** Decides who may change next. Nodes may connect and read facts early, but change only while they hold a slot. */
export class RolloutWindow {
  stopped: StopReason | undefined
  readonly #waiting: Entrant[] = []
  readonly #unneeded = new AbortController()
  #notYetEntered: number
  #inside = 0
  #failures = 0
  #canaryPassed: boolean

  constructor(
    total: number,
    private readonly limits: Limits,
  ) {
    this.#notYetEntered = total
    this.#canaryPassed = !limits.canary
    setMaxListeners(0, this.#unneeded.signal)
  }

  enter() {
    const entrant: Entrant = { inside: false }
    this.#waiting.push(entrant)
    this.#notYetEntered--
    return {
      /** Aborted once no node is waiting for a slot, so that holding one protects nothing. */
      unneeded: this.#unneeded.signal,
      /** Waits for a slot in the window. False if the run has stopped. */
      take: () =>
        new Promise<boolean>((resolve) => {
          if (entrant.inside) return resolve(true)
          entrant.admit = resolve
          this.#advance()
        }),
      leave: (verdict: Verdict) => this.#leave(entrant, verdict),
    }
  }

  stop(reason: StopReason): void {
    this.stopped ??= reason
    this.#advance()
  }

  #leave(entrant: Entrant, verdict: Verdict): void {
    if (entrant.inside) this.#inside--
    else this.#waiting.splice(this.#waiting.indexOf(entrant), 1)
    if (verdict === 'proven') this.#canaryPassed = true
    this.#failures += FAILURES[verdict]
    if (this.#failures > this.limits.maxFailures) this.stopped ??= 'failures'
    this.#advance()
  }

  #advance(): void {
    if (this.stopped) {
      for (const entrant of this.#waiting) entrant.admit?.(false)
    } else {
      const slots = this.#canaryPassed ? this.limits.window : 1
      while (this.#inside < slots) {
        // One at a time, the order is the inventory's. In a wider window a slow login holds nobody up.
        const index = slots === 1 ? 0 : this.#waiting.findIndex(({ admit }) => admit)
        const entrant = this.#waiting[index]
        if (!entrant?.admit) break
        this.#waiting.splice(index, 1)
        this.#inside++
        entrant.inside = true
        entrant.admit(true)
      }
    }
    if (this.stopped || this.#notYetEntered + this.#waiting.length === 0) this.#unneeded.abort()
  }
}
