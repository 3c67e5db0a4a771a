import type { ClusterFolder } from '../cluster/folder.js'
import { givenNames, LOOPBACK_NAMES } from '../node/san-policy.js'

/** Who has which name: by the operator's word, or in a current certificate. */
export class Holders {
  readonly #given = new Map<string, Set<string>>()
  readonly #held = new Map<string, Set<string>>()
  readonly #heldBy = new Map<string, readonly string[]>()

  constructor(folder: ClusterFolder) {
    for (const node of folder.nodes) {
      const { address, sans = [] } = folder.memory.get(node.name)
      for (const name of givenNames(node, [address])) add(this.#given, name, node.name)
      this.set(node.name, sans)
    }
  }

  otherThan(node: string, name: string): string | undefined {
    if (LOOPBACK_NAMES.includes(name)) return undefined
    for (const index of [this.#given, this.#held]) {
      for (const holder of index.get(name) ?? []) if (holder !== node) return holder
    }
    return undefined
  }

  of(node: string): readonly string[] {
    return this.#heldBy.get(node) ?? []
  }

  set(node: string, names: readonly string[]): void {
    for (const name of this.of(node)) this.#held.get(name)?.delete(node)
    for (const name of names) add(this.#held, name, node)
    this.#heldBy.set(node, names)
  }
}

function add(index: Map<string, Set<string>>, name: string, node: string): void {
  index.set(name, (index.get(name) ?? new Set<string>()).add(node))
}
