import { withTimeout } from '../net/dial.js'

/** A command's questions to the operator, and a clock that stands still while one of them is open. */
export class PromptClock {
  readonly prompter: Prompter | undefined
  private open = 0
  private openedAt = 0
  private spentMs = 0

  constructor(prompter: Prompter | undefined) {
    this.prompter = prompter && {
      secret: (...asked) => this.offTheClock(() => prompter.secret(...asked)),
      text: (...asked) => this.offTheClock(() => prompter.text(...asked)),
      confirm: (...asked) => this.offTheClock(() => prompter.confirm(...asked)),
    }
  }

  /** Like withTimeout, but any node's time at a prompt is free: one answer often serves many nodes. */
  async within<T>(work: Promise<T>, timeoutMs: number, failure: () => Error): Promise<T> {
    const deadline = this.now() + timeoutMs
    const late = new Error('late')
    do {
      try {
        return await withTimeout(work, Math.max(deadline - this.now(), 10), () => late)
      } catch (error) {
        if (error !== late) throw error
      }
    } while (this.open > 0 || this.now() < deadline)
    throw failure()
  }

  private now(): number {
    return (this.open > 0 ? this.openedAt : performance.now()) - this.spentMs
  }

  /** For a wait that all nodes share, and that ends by itself. */
  async offTheClock<T>(ask: () => Promise<T>): Promise<T> {
    if (this.open++ === 0) this.openedAt = performance.now()
    try {
      return await ask()
    } finally {
      if (--this.open === 0) this.spentMs += performance.now() - this.openedAt
    }
  }
}

/** Questions for the person at the terminal, asked one at a time. */
export interface Prompter {
  /** A `lasting` answer is good for another login too, unlike a one-time code or leave to use a key. */
  secret(question: string, kind?: 'lasting'): Promise<string>
  text(question: string, kind?: 'lasting'): Promise<string>
  confirm(question: string, kind?: 'lasting'): Promise<boolean>
}
