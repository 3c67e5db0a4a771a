import { setTimeout as sleep } from 'node:timers/promises'
import { unreachable } from '../failures.js'

const RETRIES = 5
const FIRST_WAIT_MS = 100

/** The server hung up before the login finished, as sshd does at random above MaxStartups. */
export class LoginDropped extends Error {}

export class LoginBackoff {
  private retries = 0

  constructor(
    private readonly address: string,
    private readonly signal: AbortSignal,
  ) {}

  /** Waits with exponential backoff and jitter. Throws after the last retry. */
  async wait(drop: LoginDropped): Promise<void> {
    if (this.retries === RETRIES) {
      throw unreachable(this.address, `it hung up ${RETRIES + 1} times before the SSH login finished (${drop.message})`)
    }
    await sleep(FIRST_WAIT_MS * 2 ** this.retries++ * (0.5 + Math.random()), undefined, { signal: this.signal })
  }
}
