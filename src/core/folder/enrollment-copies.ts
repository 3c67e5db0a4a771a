import * as z from 'zod/mini'
import { type NodeSpec, nodeStateFields } from './model.js'
import { LocalLog } from './storage/local-log.js'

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
