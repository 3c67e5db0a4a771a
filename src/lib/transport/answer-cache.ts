import type { Prompter } from './prompt-clock.js'

/** Carries lasting answers from one run of a command to its next. Each is given once, so a wrong one is asked anew. */
export class AnswerCache {
  readonly #secrets = new Map<string, string>()
  readonly #texts = new Map<string, string>()
  readonly #consents = new Map<string, boolean>()

  /** The prompter for the next run. */
  forNextRun(prompter: Prompter): Prompter {
    return {
      secret: recalling(this.#secrets, (question) => prompter.secret(question)),
      text: recalling(this.#texts, (question) => prompter.text(question)),
      confirm: recalling(this.#consents, (question) => prompter.confirm(question)),
    }
  }
}

function recalling<T>(kept: Map<string, T>, ask: (question: string) => Promise<T>) {
  const earlier = new Map(kept)
  return async (question: string, kind?: 'lasting'): Promise<T> => {
    if (kind !== 'lasting') return ask(question)
    const known = earlier.get(question)
    earlier.delete(question)
    const answer = known ?? (await ask(question))
    kept.set(question, answer)
    return answer
  }
}
