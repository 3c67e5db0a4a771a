import { setTimeout as sleep } from 'node:timers/promises'
import { unreachable } from '../failures.js'

const RETRIES = 5
const FIRST_WAIT_MS = 100

/** The server hung up before the login was through, as sshd does at random when it is past MaxStartups. */
export class Dropped extends Error {}

export class Backoff {
  private retries = 0

  constructor(
    private readonly place: string,
    private readonly signal: AbortSignal,
  ) {}

  /** Waits longer each time, and at random so that a crowd spreads out. Throws when it is time to give up. */
  async wait(drop: Dropped): Promise<void> {
    if (this.retries === RETRIES) {
      throw unreachable(
        this.place,
        `it hung up ${RETRIES + 1} times before the SSH login was through (${drop.message})`,
      )
    }
    await sleep(FIRST_WAIT_MS * 2 ** this.retries++ * (0.5 + Math.random()), undefined, { signal: this.signal })
  }
}
