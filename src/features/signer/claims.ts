import type { Csr } from '../../lib/kube/csr.js'
import { textAt } from '../../lib/kube/json.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { NodeClaims } from './names.js'

interface Issued {
  sans: readonly string[]
  /** Of the CSR. */
  uid: string | undefined
  /** Milliseconds since 1970, both. */
  filedAt: number
  notAfter: number
  /** Whether certlet approved it. Another's approval says nothing of whose the names are. */
  ours: boolean
}

const NOBODY: ReadonlyMap<string, number> = new Map()
const namesOf = (node: KubeNode | undefined): string[] => (node ? [node.name, ...node.addresses] : [])

/** Which Node has listed which name since when, and what each was last issued. */
export class Claims implements NodeClaims {
  readonly #nodes = new Map<string, KubeNode>()
  readonly #claimants = new Map<string, Map<string, number>>()
  readonly #issued = new Map<string, Issued>()

  node(name: string): KubeNode | undefined {
    return this.#nodes.get(name)
  }

  claimants(name: string): ReadonlyMap<string, number> {
    return this.#claimants.get(name) ?? NOBODY
  }

  wasIssued(node: string, name: string): boolean {
    const issued = this.#issued.get(node)
    return issued?.ours === true && issued.notAfter > Date.now() && issued.sans.includes(name)
  }

  /** Undefined for a Node that is gone. What was learnt at one time, as from a list, must have one `place`. */
  set(name: string, node: KubeNode | undefined, place: number): void {
    const now = new Set(namesOf(node))
    for (const dropped of namesOf(this.#nodes.get(name)).filter((each) => !now.has(each))) {
      this.#claimants.get(dropped)?.delete(name)
      if (this.#claimants.get(dropped)?.size === 0) this.#claimants.delete(dropped)
    }
    for (const each of now) {
      const claimants = this.#claimants.get(each) ?? new Map<string, number>()
      this.#claimants.set(each, claimants.set(name, claimants.get(name) ?? place))
    }
    if (node) this.#nodes.set(name, node)
    else for (const map of [this.#nodes, this.#issued]) map.delete(name)
  }

  /** `read` is called only if the CSR is news. */
  noteIssued(node: string, { metadata }: Csr, ours: boolean, read: () => Certificate | undefined): void {
    const filedAt = Date.parse(textAt(metadata, 'creationTimestamp') ?? '') || 0
    const last = this.#issued.get(node)
    if (last && (last.uid === metadata.uid || last.filedAt > filedAt)) return
    const leaf = read()
    if (leaf) this.#issued.set(node, { sans: leaf.sans, uid: metadata.uid, filedAt, notAfter: +leaf.notAfter, ours })
  }

  /** Of the nodes that have a Node. */
  expiries(): [node: string, notAfter: number][] {
    return [...this.#issued].flatMap(([node, { notAfter }]) => (this.#nodes.has(node) ? [[node, notAfter]] : []))
  }

  forgetAbsent(): void {
    for (const node of this.#issued.keys()) if (!this.#nodes.has(node)) this.#issued.delete(node)
  }
}
