import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { holdsFolderLock } from './lock/folder-lock.js'
import { type NodeState, nodeStateFields } from './model.js'
import { AppendLog, STATE, timestamp } from './storage/append-log.js'

const nullableFields = Object.entries(nodeStateFields).map(([field, schema]) => [field, z.nullish(schema)] as const)

/** A null in `set` clears the field. For each field the latest `at` wins, in whatever order git leaves the lines. */
const schema = z.object({
  at: timestamp,
  node: z.string(),
  // Loose, so that a field which a later release adds survives compaction by this one.
  set: z.looseObject(Object.fromEntries(nullableFields)) as z.ZodMiniType<Record<string, unknown>>,
})
type Change = z.infer<typeof schema>

const SPARE_LINES = 500

/** The recorded state of each node. The file is read at first use. */
export class NodeStateStore {
  private readonly log: AppendLog<Change>
  private isLoaded = false
  private readonly nodes = new Map<string, Map<string, { at: number; value: unknown }>>()
  private fieldCount = 0
  private readonly unsaved = new Map<Change[], Promise<void>>()
  private readonly watchers: ((name: string) => void)[] = []

  constructor(private readonly dir: string) {
    this.log = new AppendLog(dir, `${STATE}/nodes.jsonl`, schema)
  }

  get(name: string): NodeState {
    if (!this.isLoaded) this.refresh()
    const known = [...(this.nodes.get(name) ?? [])].filter(([, { value }]) => value !== null)
    return Object.fromEntries(known.map(([field, { value }]) => [field, Array.isArray(value) ? [...value] : value]))
  }

  /** When a field was last set or cleared, in milliseconds since 1970; 0 if never. */
  changedAt(name: string, field: keyof NodeState): number {
    if (!this.isLoaded) this.refresh()
    return this.nodes.get(name)?.get(field)?.at ?? 0
  }

  /** Every recorded name, whether or not certlet.yaml still has it. */
  names(): string[] {
    if (!this.isLoaded) this.refresh()
    return [...this.nodes.keys()]
  }

  /**
   * An undefined in `patch` clears that field. Durable once it resolves. `restamp` also writes unchanged values, so that
   * in a git merge they override a colleague's earlier change.
   */
  update(name: string, patch: NodeState, { restamp = false } = {}): Promise<void> {
    return this.updateAll(new Map([[name, patch]]), { restamp })
  }

  /** `update` for many nodes, in one write. */
  async updateAll(patches: ReadonlyMap<string, NodeState>, { restamp = false } = {}): Promise<void> {
    this.refresh()
    await this.save([...patches].flatMap(([name, patch]) => this.changesFor(name, Object.entries(patch), restamp)))
  }

  /** Calls `watcher` for each node whose state may have changed, by an update or by a `refresh`. */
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
    if (!this.isLoaded) this.restart()
    // Stays false if the read fails, so that no later call answers from half of the file.
    this.isLoaded = false
    for (const change of this.log.next(() => this.restart())) this.apply(change)
    this.isLoaded = true
  }

  private restart(): void {
    for (const watcher of this.watchers) for (const name of this.nodes.keys()) watcher(name)
    this.log.rewind()
    this.nodes.clear()
    this.fieldCount = 0
    for (const changes of this.unsaved.keys()) for (const change of changes) this.apply(change)
  }

  private changesFor(node: string, patch: [string, unknown][], restamp = false): Change[] {
    const known = this.nodes.get(node)
    const differing = patch
      .map(([field, value]) => [field, Array.isArray(value) ? [...value] : (value ?? null)] as const)
      .filter(([field, value]) => restamp || !isDeepStrictEqual(value, known?.get(field)?.value ?? null))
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
      // The value may be unchanged only because an earlier call set it, and that write may not have finished.
      if (!holdsFolderLock(this.dir)) await Promise.all(this.unsaved.values())
      return
    }
    for (const change of changes) this.apply(change)
    const written = this.log.append(changes)
    this.unsaved.set(changes, written)
    try {
      await written
    } catch (error) {
      this.isLoaded = false
      throw error
    } finally {
      this.unsaved.delete(changes)
    }
    if (this.needsCompaction()) await this.log.rewrite(() => this.compacted())
  }

  private needsCompaction(): boolean {
    return this.log.lines > 2 * this.fieldCount + SPARE_LINES
  }

  /** Keeps each field's time, and cleared fields too: a git merge may bring back the lines that they overrule. */
  private compacted(): Change[] | undefined {
    this.refresh()
    if (!this.needsCompaction()) return undefined
    return [...this.nodes].flatMap(([node, known]) => {
      const byTime = new Map<number, Change['set']>()
      for (const [field, { at, value }] of known) byTime.set(at, { ...byTime.get(at), [field]: value })
      return [...byTime].map(([at, set]) => ({ at: new Date(at).toISOString(), node, set }))
    })
  }
}
