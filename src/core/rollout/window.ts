import { setMaxListeners } from 'node:events'

/**
 * How a node's work ended, as far as the others care. `untouched` covers a node that was skipped, unreachable or
 * refused. `stranded` is a failure that could not be shown to be undone.
 */
export type Verdict = 'proven' | 'untouched' | 'failed' | 'in-doubt'

export interface Limits {
  window: number
  maxFailures: number
  /** Whether to go one at a time until a node is proven. */
  canary: boolean
}

export interface Slot {
  /** Waits for a place in the window. False if the run has stopped. */
  take(): Promise<boolean>
  leave(verdict: Verdict): void
  /** Aborted once no node is waiting for a place, so that none need be kept. */
  readonly unneeded: AbortSignal
}

export type StopReason = 'failures' | 'interrupted' | 'busy' | 'credentials'

interface Entrant {
  admit?: (admitted: boolean) => void
  inside: boolean
}

/** Decides who may change next. Nodes connect and look ahead of their turn, but change only inside the window. */
export class RolloutWindow {
  stopped: StopReason | undefined
  readonly #outside: Entrant[] = []
  readonly #unneeded = new AbortController()
  #toCome: number
  #inside = 0
  #failures = 0
  #open: boolean

  constructor(
    total: number,
    private readonly limits: Limits,
  ) {
    this.#toCome = total
    this.#open = !limits.canary
    setMaxListeners(0, this.#unneeded.signal)
  }

  enter(): Slot {
    const ticket: Entrant = { inside: false }
    this.#outside.push(ticket)
    this.#toCome--
    return {
      unneeded: this.#unneeded.signal,
      take: () =>
        new Promise((resolve) => {
          if (ticket.inside) return resolve(true)
          ticket.admit = resolve
          this.#advance()
        }),
      leave: (verdict) => this.#leave(ticket, verdict),
    }
  }

  stop(reason: StopReason): void {
    this.stopped ??= reason
    this.#advance()
  }

  #leave(ticket: Entrant, verdict: Verdict): void {
    if (ticket.inside) this.#inside--
    else this.#outside.splice(this.#outside.indexOf(ticket), 1)
    if (verdict === 'proven') this.#open = true
    // A stranded node failed twice: going forward, and going back.
    this.#failures += verdict === 'in-doubt' ? 2 : verdict === 'failed' ? 1 : 0
    if (this.#failures > this.limits.maxFailures) this.stopped ??= 'failures'
    this.#advance()
  }

  #advance(): void {
    if (this.stopped) {
      for (const ticket of this.#outside) ticket.admit?.(false)
    } else {
      const places = this.#open ? this.limits.window : 1
      while (this.#inside < places) {
        // One at a time, the order is the inventory's. In a wider window a slow login holds nobody up.
        const index = places === 1 ? 0 : this.#outside.findIndex(({ admit }) => admit)
        const ticket = this.#outside[index]
        if (!ticket?.admit) break
        this.#outside.splice(index, 1)
        this.#inside++
        ticket.inside = true
        ticket.admit(true)
      }
    }
    if (this.stopped || this.#toCome + this.#outside.length === 0) this.#unneeded.abort()
  }
}
