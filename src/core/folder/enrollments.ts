import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import type { Certificate } from '../../lib/x509/certificate.js'
import { CredentialLog, removalOf, renewalCredentialIds } from './credentials.js'
import { withFolderLock } from './lock/folder-lock.js'
import { type NodeSpec, type NodeState, nodeStateFields } from './model.js'
import { NodeStateStore } from './node-state.js'
import { LocalLog } from './storage/append-log.js'

const SPARE_LINES = 500

const record = z.object({
  at: z.iso.datetime(),
  node: z.string(),
  /** Validated when it is used. */
  entry: z.optional(z.custom<NodeSpec>()),
  memory: z.partial(z.object({ enrollment: nodeStateFields.enrollment, sans: nodeStateFields.sans })),
})
export type EnrollmentCopy = z.infer<typeof record>

/** A local copy of each node's last enrollment record, for when git or a restore sets the folder's records back. */
export class EnrollmentCopies {
  readonly #log: LocalLog<EnrollmentCopy>
  readonly #latest = new Map<string, EnrollmentCopy>()

  constructor(dir: string) {
    this.#log = new LocalLog(dir, 'enrollments.jsonl', record)
  }

  refresh(): this {
    for (const copy of this.#log.next()) {
      if (copy.at >= (this.#latest.get(copy.node)?.at ?? '')) this.#latest.set(copy.node, copy)
    }
    return this
  }

  get nodes(): Iterable<string> {
    return this.#latest.keys()
  }

  get(node: string): EnrollmentCopy | undefined {
    return this.#latest.get(node)
  }

  /** The caller holds the folder's lock. `after` is the time of the folder's record that each copy follows. */
  async save(copies: readonly (Omit<EnrollmentCopy, 'at'> & { after: number })[]): Promise<void> {
    if (copies.length === 0) return
    const dated = copies.map(({ node, entry, memory: { enrollment, sans }, after }) => {
      const at = Math.max(Date.now(), after + 1, Date.parse(this.get(node)?.at ?? '') + 1 || 0)
      return { at: new Date(at).toISOString(), node, entry, memory: { enrollment, sans } }
    })
    await this.#log.append(dated)
    this.refresh()
    await this.#log.compact(2 * this.#latest.size + SPARE_LINES, () => [...this.#latest.values()])
  }
}

/** Detects where git or a restore has set back the folder's records of enrolled nodes. */
export class Enrollments {
  readonly credentials: CredentialLog
  readonly copies: EnrollmentCopies

  constructor(
    dir: string,
    private readonly memory: NodeStateStore,
  ) {
    this.credentials = new CredentialLog(dir).refresh()
    this.copies = new EnrollmentCopies(dir).refresh()
  }

  /** Whether the node has enrolled, and none of its keys may renew. */
  isRevoked(memory: NodeState): boolean {
    const rights = renewalCredentialIds(memory)
    return rights.length > 0 && rights.every((id) => this.credentials.endingOf(id))
  }

  /** Whether the node was removed, and the folder's records of it predate the removal. */
  isBackFromRemoval(node: string): boolean {
    const changed = Math.max(this.memory.changedAt(node, 'enrollment'), this.memory.changedAt(node, 'pin'))
    return this.credentials.removedAt(node) > changed
  }

  /** Which of the two has the later record of the node. Undefined if they agree. */
  laterOf(node: string): 'folder' | 'copy' | undefined {
    const copy = this.copies.get(node)
    if (isDeepStrictEqual(asStored(copy?.memory.enrollment), asStored(this.memory.get(node).enrollment)))
      return undefined
    return copy && Date.parse(copy.at) > this.memory.changedAt(node, 'enrollment') ? 'copy' : 'folder'
  }

  /** The record that the folder has lost, if it is still valid. */
  lost(node: string, cas: readonly Certificate[]): EnrollmentCopy | undefined {
    const copy = this.laterOf(node) === 'copy' ? this.copies.get(node) : undefined
    const { current, pending } = copy?.memory.enrollment ?? {}
    // Another git branch may be for another cluster, with a node of the same name.
    const isOwn = [current, pending].some((issued) => cas.some(({ fingerprint }) => fingerprint === issued?.issuer))
    return copy && isOwn && !this.isRevoked(copy.memory) ? copy : undefined
  }
}

/** The value as it would be read back from JSON. */
const asStored = (value: object | undefined): unknown => value && JSON.parse(JSON.stringify(value))

/**
 * Call this before nodes are forgotten, so that a later node of the same name does not accept their tokens or keys.
 * With `stays`, a node remains in the folder and only stops using its agent.
 */
export function revokeCredentialsOf(dir: string, names: readonly string[], { stays = false } = {}): Promise<void> {
  return withFolderLock(dir, async () => {
    const nodes = new Set(names)
    const memory = new NodeStateStore(dir)
    const { credentials, copies } = new Enrollments(dir, memory)
    await credentials.revoke(({ node }) => nodes.has(node))
    const ended = names.flatMap((node) => {
      const ids = new Set([memory.get(node), copies.get(node)?.memory ?? {}].flatMap(renewalCredentialIds))
      const wasKnown = ids.size > 0 || memory.get(node).pin !== undefined
      return [...ids, ...(wasKnown && !stays ? [removalOf(node)] : [])].map((id) => ({ id, node }))
    })
    await credentials.end('revoked', ended)
  })
}
