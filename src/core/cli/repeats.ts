import { listed } from '../../lib/text.js'

/** Finds the messages that many nodes share, so that each is printed once. */
export class Repeats {
  readonly #nodes = new Map<string, string[]>()

  /** False if an earlier node had the same message, but for its own name and address. */
  isFirst(node: string, message: string): boolean {
    const words = message.split(/([\s"(),;]+)/)
    const key = words.map((word) => (word.split(':')[0] === node || ADDRESS.test(word) ? '' : word)).join('')
    if (this.#nodes.get(key)?.push(node)) return false
    this.#nodes.set(key, [node])
    return true
  }

  /** One line for each message that was held back. */
  takeLines(noun: string): string[] {
    const lines = [...this.#nodes.values()].flatMap(([first, ...others]) =>
      others.length > 0 ? `${listed(others, others.length)}: the same ${noun} as ${first}` : [],
    )
    this.#nodes.clear()
    return lines
  }
}

/** An IP address or a host name with a number in it, with or without a user and a port. */
const ADDRESS = /^(?=.*\d)(\S+@)?(\[?[\da-f]*:[\da-f:]+\]?|[\w-]+(\.[\w-]+)+|[\w-]+(?=:\d))(:\d+)?[:.]?$/i
