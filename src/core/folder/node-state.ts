import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { holdsFolderLock } from './lock/folder-lock.js'
import type { NodeState } from './model.js'
import { AppendLog } from './storage/append-log.js'
import type { LogReader } from './storage/log-reader.js'

const issued = z.looseObject({
  key: z.string(),
  serial: z.string(),
  sans: z.array(z.string()),
  issuedAt: z.string(),
  notAfter: z.string(),
  issuer: z.string(),
})
export const enrollment = z.looseObject({
  subject: z.string(),
  names: z.array(z.string()),
  current: z.optional(issued),
  pending: z.optional(issued),
  replacement: z.optional(z.string()),
  joinedBy: z.optional(z.string()),
  holds: z.optional(z.array(z.string())),
  given: z.optional(z.array(z.string())),
  provenAt: z.optional(z.string()),
})
// Loose, so that a field which a later release adds survives compaction by this one.
const fields = z.looseObject({
  pin: z.nullish(z.string()),
  target: z.nullish(z.string()),
  address: z.nullish(z.string()),
  nodeAddresses: z.nullish(z.array(z.string())),
  holdsCaKey: z.nullish(z.boolean()),
  kubeletVersion: z.nullish(z.string()),
  sans: z.nullish(z.array(z.string())),
  awaitingRestart: z.nullish(z.string()),
  hasProxy: z.nullish(z.boolean()),
  proxySettings: z.nullish(z.string()),
  mirrored: z.nullish(z.string()),
  enrollment: z.nullish(enrollment),
} satisfies Record<keyof NodeState, unknown>)
const record = z.object({
  at: z.string().check(z.refine((text) => Number.isFinite(Date.parse(text)))),
  node: z.string(),
  set: fields,
})

/** A null in `set` clears the field. For each field the latest `at` wins, in whatever order git leaves the lines. */
interface Change {
  at: string
  node: string
  set: Record<string, unknown>
}

const SPARE_LINES = 500

/** What the folder remembers of each node. The file is first read when something is asked of it. */
export class NodeStateStore {
  private readonly log: AppendLog<Change>
  private reader: LogReader<Change> | undefined
  private readonly nodes = new Map<string, Map<string, { at: number; value: unknown }>>()
  private fieldCount = 0
  private readonly unsaved = new Map<Change[], Promise<void>>()
  private readonly watchers: ((name: string) => void)[] = []

  constructor(private readonly dir: string) {
    this.log = new AppendLog<Change>(dir, 'nodes', { version: 1, record })
  }

  get(name: string): NodeState {
    if (!this.reader) this.refresh()
    const known = [...(this.nodes.get(name) ?? [])].filter(([, { value }]) => value !== null)
    return Object.fromEntries(known.map(([field, { value }]) => [field, Array.isArray(value) ? [...value] : value]))
  }

  /** When a field was last set or cleared, in milliseconds since 1970; 0 if never. */
  changedAt(name: string, field: keyof NodeState): number {
    if (!this.reader) this.refresh()
    return this.nodes.get(name)?.get(field)?.at ?? 0
  }

  /** Every name that it has heard of, whether or not certlet.yaml still has it. */
  names(): string[] {
    if (!this.reader) this.refresh()
    return [...this.nodes.keys()]
  }

  /**
   * An undefined in `patch` clears that field. Durable once it resolves. `anew` writes what is known already too, so
   * that in a merge it outranks a colleague's earlier change.
   */
  async update(name: string, patch: NodeState, { anew = false } = {}): Promise<void> {
    this.refresh()
    await this.save(this.changesFor(name, Object.entries(patch), anew))
  }

  /** The same for many nodes, in one write. */
  async updateAll(patches: ReadonlyMap<string, NodeState>): Promise<void> {
    this.refresh()
    await this.save([...patches].flatMap(([name, patch]) => this.changesFor(name, Object.entries(patch))))
  }

  /** `watcher` is told of each node whose record may have changed, here or in what `refresh` reads. */
  watch(watcher: (name: string) => void): void {
    this.watchers.push(watcher)
  }

  async forget(names: readonly string[]): Promise<void> {
    this.refresh()
    const cleared = (name: string) => Object.keys(this.get(name)).map((field): [string, null] => [field, null])
    await this.save(names.flatMap((name) => this.changesFor(name, cleared(name))))
  }

  /** Picks up what other processes wrote. */
  refresh(): void {
    if (!this.reader) this.restart()
    const reader = this.reader ?? this.log.reader()
    // Left unset by a failed read, so that no later call answers from half of the file.
    this.reader = undefined
    for (const change of reader.next(() => this.restart())) this.apply(change)
    this.reader = reader
  }

  private restart(): void {
    for (const watcher of this.watchers) for (const name of this.nodes.keys()) watcher(name)
    this.nodes.clear()
    this.fieldCount = 0
    for (const changes of this.unsaved.keys()) for (const change of changes) this.apply(change)
  }

  private changesFor(node: string, patch: [string, unknown][], anew = false): Change[] {
    const known = this.nodes.get(node)
    const differing = patch
      .map(([field, value]) => [field, Array.isArray(value) ? [...value] : (value ?? null)] as const)
      .filter(([field, value]) => anew || !isDeepStrictEqual(value, known?.get(field)?.value ?? null))
    if (differing.length === 0) return []
    // Later than what it replaces, even if a colleague's clock runs ahead of ours.
    const at = Math.max(Date.now(), ...differing.map(([field]) => (known?.get(field)?.at ?? 0) + 1))
    return [{ at: new Date(at).toISOString(), node, set: Object.fromEntries(differing) }]
  }

  private apply(change: Change): void {
    const at = Date.parse(change.at)
    const known = this.nodes.get(change.node) ?? new Map()
    this.nodes.set(change.node, known)
    for (const watcher of this.watchers) watcher(change.node)
    for (const [field, value] of Object.entries(change.set)) {
      if (!known.has(field)) this.fieldCount++
      if (at >= (known.get(field)?.at ?? 0)) known.set(field, { at, value })
    }
  }

  private async save(changes: Change[]): Promise<void> {
    if (changes.length === 0) {
      // The value may match only because an earlier call set it, and that call may still be on its way to the disk.
      if (!holdsFolderLock(this.dir)) await Promise.all(this.unsaved.values())
      return
    }
    for (const change of changes) this.apply(change)
    const written = this.log.append(changes)
    this.unsaved.set(changes, written)
    try {
      await written
    } catch (error) {
      this.reader = undefined
      throw error
    } finally {
      this.unsaved.delete(changes)
    }
    if (this.isBloated()) await this.log.rewrite(() => this.compacted())
  }

  private isBloated(): boolean {
    return (this.reader?.lines ?? 0) > 2 * this.fieldCount + SPARE_LINES
  }

  /** Keeps each field's time, and cleared fields too: a git merge may bring back the lines that they overrule. */
  private compacted(): Change[] | undefined {
    this.refresh()
    if (!this.isBloated()) return undefined
    return [...this.nodes].flatMap(([node, known]) => {
      const byTime = new Map<number, Change['set']>()
      for (const [field, { at, value }] of known) byTime.set(at, { ...byTime.get(at), [field]: value })
      return [...byTime].map(([at, set]) => ({ at: new Date(at).toISOString(), node, set }))
    })
  }
}
