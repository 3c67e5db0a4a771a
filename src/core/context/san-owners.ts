import type { ClusterFolder } from '../folder/folder.js'
import { givenNames, LOOPBACK_NAMES } from '../node/san-policy.js'

/** Names by node, and nodes by name. */
export class NameIndex {
  readonly #nodes = new Map<string, string[]>()
  readonly #names = new Map<string, readonly string[]>()

  nodesWith(name: string): readonly string[] {
    return this.#nodes.get(name) ?? []
  }

  otherThan(node: string, name: string): string | undefined {
    return this.nodesWith(name).find((holder) => holder !== node)
  }

  of(node: string): readonly string[] {
    return this.#names.get(node) ?? []
  }

  set(node: string, names: readonly string[]): void {
    const before = this.of(node)
    for (const name of before) {
      if (names.includes(name)) continue
      const rest = this.#nodes.get(name)?.filter((holder) => holder !== node) ?? []
      if (rest.length > 0) this.#nodes.set(name, rest)
      else this.#nodes.delete(name)
    }
    for (const name of names) {
      // Every node has the loopback names.
      if (before.includes(name) || LOOPBACK_NAMES.includes(name)) continue
      if (!this.#nodes.get(name)?.push(node)) this.#nodes.set(name, [node])
    }
    if (names.length > 0) this.#names.set(node, names)
    else this.#names.delete(node)
  }
}

/** Which node has which name, in certlet.yaml or in a current certificate. */
export class SanOwners {
  readonly #given = new NameIndex()
  readonly #held = new NameIndex()

  constructor(private readonly folder: ClusterFolder) {
    for (const { name } of folder.nodes) this.reread(name)
  }

  /** Reads one node's names from the folder again. */
  reread(node: string): void {
    const spec = this.folder.find(node)
    const { sans = [] } = spec ? this.folder.state.get(node) : {}
    this.#given.set(node, spec ? givenNames(spec, [this.folder.lastAddressOf(spec)]) : [])
    this.set(node, sans)
  }

  otherThan(node: string, name: string): string | undefined {
    return this.#given.otherThan(node, name) ?? this.#held.otherThan(node, name)
  }

  isGivenToOther(node: string, name: string): boolean {
    return this.#given.otherThan(node, name) !== undefined
  }

  hasMoved(node: string, name: string): boolean {
    return this.isGivenToOther(node, name) && !this.#given.of(node).includes(name)
  }

  of(node: string): readonly string[] {
    return this.#held.of(node)
  }

  set(node: string, names: readonly string[]): void {
    this.#held.set(node, names)
  }
}
