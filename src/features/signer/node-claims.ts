import type { NodeExpiry } from '../../core/service/metrics.js'
import type { Csr } from '../../lib/kube/csr.js'
import { textAt } from '../../lib/kube/json.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import type { Certificate } from '../../lib/x509/certificate.js'

interface IssuedCertificate {
  sans: readonly string[]
  /** The CSR's UID. */
  uid: string | undefined
  /** Both in milliseconds since 1970. */
  filedAt: number
  notAfter: number
  /** Another approver's decision does not show that the names are the node's. */
  byCertlet: boolean
}

const NOBODY: ReadonlyMap<string, number> = new Map()
const namesOf = (node: KubeNode | undefined): string[] => (node ? [node.name, ...node.addresses] : [])

/** Which Nodes claim which names, in what order they began to, and the last certificate of each. */
export class NodeClaims {
  readonly #nodes = new Map<string, KubeNode>()
  readonly #claimants = new Map<string, Map<string, number>>()
  readonly #issued = new Map<string, IssuedCertificate>()

  node(name: string): KubeNode | undefined {
    return this.#nodes.get(name)
  }

  /** The Nodes that have this name or list it as an address, each with the sequence number of its claim. */
  claimants(name: string): ReadonlyMap<string, number> {
    return this.#claimants.get(name) ?? NOBODY
  }

  /** Whether the last certificate that certlet gave the node is valid, and holds the name. */
  wasIssued(node: string, name: string): boolean {
    const issued = this.#issued.get(node)
    return issued?.byCertlet === true && issued.notAfter > Date.now() && issued.sans.includes(name)
  }

  /** `node` is undefined if it was deleted. Nodes that were seen at the same time must get the same `sequence`. */
  set(name: string, node: KubeNode | undefined, sequence: number): void {
    const now = new Set(namesOf(node))
    for (const dropped of namesOf(this.#nodes.get(name)).filter((each) => !now.has(each))) {
      this.#claimants.get(dropped)?.delete(name)
      if (this.#claimants.get(dropped)?.size === 0) this.#claimants.delete(dropped)
    }
    for (const each of now) {
      const claimants = this.#claimants.get(each) ?? new Map<string, number>()
      this.#claimants.set(each, claimants.set(name, claimants.get(name) ?? sequence))
    }
    if (node) this.#nodes.set(name, node)
    else for (const map of [this.#nodes, this.#issued]) map.delete(name)
  }

  /** `read` is called only if this is the node's latest CSR, and was not noted before. */
  noteIssued(node: string, { metadata }: Csr, byCertlet: boolean, read: () => Certificate | undefined): void {
    const filedAt = Date.parse(textAt(metadata, 'creationTimestamp') ?? '') || 0
    const last = this.#issued.get(node)
    if (last && (last.uid === metadata.uid || last.filedAt > filedAt)) return
    const leaf = read()
    if (leaf)
      this.#issued.set(node, { sans: leaf.sans, uid: metadata.uid, filedAt, notAfter: +leaf.notAfter, byCertlet })
  }

  /** Only of nodes that still have a Node. */
  expiries(): NodeExpiry[] {
    return [...this.#issued].flatMap(([node, { notAfter }]) => (this.#nodes.has(node) ? [[node, notAfter]] : []))
  }

  forgetAbsent(): void {
    for (const node of this.#issued.keys()) if (!this.#nodes.has(node)) this.#issued.delete(node)
  }
}
