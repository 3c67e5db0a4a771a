import { withTimeout } from '../net/dial.js'

/** Questions for the person at the terminal, asked one at a time. */
export interface Prompter {
  /** A `lasting` answer can be reused for another login, unlike a one-time code or consent to use a key. */
  secret(question: string, kind?: 'lasting'): Promise<string>
  text(question: string, kind?: 'lasting'): Promise<string>
  confirm(question: string, kind?: 'lasting'): Promise<boolean>
  /** The typed passphrases that have decrypted a key, so that a command asks once. */
  acceptedPassphrases?: string[]
}

/** A clock for timeouts that pauses while the operator is being prompted through its `prompter`. */
export class PromptClock {
  readonly prompter: Prompter | undefined
  private pauses = 0
  private pausedAt = 0
  private pausedMs = 0

  constructor(prompter: Prompter | undefined) {
    this.prompter = prompter && {
      secret: (...asked) => this.whilePaused(() => prompter.secret(...asked)),
      text: (...asked) => this.whilePaused(() => prompter.text(...asked)),
      confirm: (...asked) => this.whilePaused(() => prompter.confirm(...asked)),
    }
  }

  /** Like withTimeout, but time at any node's prompt does not count: one answer often serves many nodes. */
  async within<T>(work: Promise<T>, timeoutMs: number, failure: () => Error): Promise<T> {
    const deadline = this.now() + timeoutMs
    const ended = Promise.allSettled([work]).then(() => true)
    do {
      if (await withTimeout(ended, Math.max(deadline - this.now(), 10)).catch(() => false)) return work
    } while (this.pauses > 0 || this.now() < deadline)
    throw failure()
  }

  private now(): number {
    return (this.pauses > 0 ? this.pausedAt : performance.now()) - this.pausedMs
  }

  /** Pauses the clock during a wait that all nodes share. The wait must end by itself. */
  async whilePaused<T>(wait: () => Promise<T>): Promise<T> {
    if (this.pauses++ === 0) this.pausedAt = performance.now()
    try {
      return await wait()
    } finally {
      if (--this.pauses === 0) this.pausedMs += performance.now() - this.pausedAt
    }
  }
}
