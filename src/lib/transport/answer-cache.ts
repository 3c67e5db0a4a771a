import type { Prompter } from './prompt-clock.js'

/** Carries lasting answers from one run of a command to the next. Each is replayed once, so a wrong one is asked again. */
export class AnswerCache {
  readonly #secrets = new Map<string, string>()
  readonly #texts = new Map<string, string>()
  readonly #consents = new Map<string, boolean>()
  readonly #passphrases: string[] = []

  forNextRun(prompter: Prompter): Prompter {
    return {
      secret: replaying(this.#secrets, (question) => prompter.secret(question)),
      text: replaying(this.#texts, (question) => prompter.text(question)),
      confirm: replaying(this.#consents, (question) => prompter.confirm(question)),
      acceptedPassphrases: this.#passphrases,
    }
  }
}

function replaying<T>(cache: Map<string, T>, ask: (question: string) => Promise<T>) {
  const earlier = new Map(cache)
  return async (question: string, kind?: 'lasting'): Promise<T> => {
    if (kind !== 'lasting') return ask(question)
    const known = earlier.get(question)
    earlier.delete(question)
    const answer = known ?? (await ask(question))
    cache.set(question, answer)
    return answer
  }
}
