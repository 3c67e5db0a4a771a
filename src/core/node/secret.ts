/** Marks a script's parameter as one that `RemoteNode.run` must seal. Printing it shows only what it is. */
export class Secret {
  readonly #text: string

  /** `what` names it in a refusal, such as "the CA key". An empty text is no secret, and costs nothing. */
  constructor(
    text: string,
    readonly what: string,
  ) {
    this.#text = text
  }

  reveal(): string {
    return this.#text
  }
}

/** `what` is undefined if there is nothing to seal. */
export function splitSecrets<T>(parameters: Record<string, T | Secret>) {
  const plain: Record<string, T | ''> = {}
  const secrets: Record<string, string> = {}
  let what: string | undefined
  for (const [name, value] of Object.entries(parameters)) {
    if (!(value instanceof Secret)) plain[name] = value
    else if (value.reveal() === '') plain[name] = ''
    else {
      secrets[name] = value.reveal()
      what ??= value.what
    }
  }
  return { plain, secrets, what }
}
