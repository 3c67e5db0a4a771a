import { randomUUID } from 'node:crypto'
import * as z from 'zod/mini'
import { OWNER, type Owner, thisProcess } from './lock/owner.js'
import { AppendLog, STATE } from './storage/append-log.js'

export const JOURNAL = `${STATE}/journal.jsonl`

/** `at` is in ISO 8601. */
const planSchema = z.object({
  command: z.string(),
  at: z.string(),
  options: z.record(z.string(), z.boolean()),
  nodes: z.array(z.string()),
})
const record = z.object({
  run: z.string(),
  /** In the first lines of a run. */
  plan: z.optional(planSchema),
  /** The process that began the run, or resumed it. */
  owner: z.optional(OWNER),
  node: z.optional(z.string()),
  /** Written before the node is switched to this generation. */
  switching: z.optional(z.string()),
  done: z.optional(z.boolean()),
})
type Line = z.infer<typeof record>

export interface JournalRun extends z.infer<typeof planSchema> {
  id: string
  owner?: Owner | undefined
  /** The nodes that are neither finished nor part of a later run of the same command. */
  pending: Set<string>
  /** The generation that each pending node was being switched to, if it got so far. */
  switching: Map<string, string>
}

// Keeps a line far below the log's limit.
const NODES_PER_LINE = 1000

/** The plan and the progress of each rollout, for --resume. */
export class Journal {
  private readonly log: AppendLog<Line>

  constructor(dir: string) {
    this.log = new AppendLog(dir, JOURNAL, record)
  }

  /**
   * Starts a run. Its nodes are no longer pending in the earlier runs of the same command that it `replaces`. Finished
   * runs are dropped.
   */
  async begin(
    plan: Pick<JournalRun, 'command' | 'options' | 'nodes'>,
    replaces: (earlier: JournalRun) => boolean,
  ): Promise<JournalRun> {
    const id = randomUUID().slice(0, 8)
    const at = new Date().toISOString()
    const run = { ...plan, id, at, owner: thisProcess(), pending: new Set(plan.nodes), switching: new Map() }
    await this.log.rewrite(() => {
      const earlier = this.runs()
      for (const { pending } of earlier.filter((other) => other.command === plan.command && replaces(other))) {
        for (const node of plan.nodes) pending.delete(node)
      }
      return [...earlier.filter(({ pending }) => pending.size > 0), run].flatMap(linesOf)
    })
    return run
  }

  /** Oldest first. */
  runsOf(command: string): JournalRun[] {
    return this.runs().filter((run) => run.command === command)
  }

  takeOver({ id }: JournalRun): Promise<void> {
    return this.log.append([{ run: id, owner: thisProcess() }])
  }

  noteSwitching({ id }: JournalRun, node: string, generation: string): Promise<void> {
    return this.log.append([{ run: id, node, switching: generation }])
  }

  noteDone({ id }: JournalRun, node: string): Promise<void> {
    return this.log.append([{ run: id, node, done: true }])
  }

  private runs(): JournalRun[] {
    const runs = new Map<string, JournalRun>()
    this.log.rewind()
    for (const { run: id, plan, owner, node = '', switching, done } of this.log.next()) {
      if (plan && !runs.has(id)) runs.set(id, { ...plan, id, nodes: [], pending: new Set(), switching: new Map() })
      const run = runs.get(id)
      if (!run) continue
      run.nodes.push(...(plan?.nodes ?? []))
      for (const name of plan?.nodes ?? []) run.pending.add(name)
      if (owner) run.owner = owner
      if (switching !== undefined) run.switching.set(node, switching)
      if (done) run.pending.delete(node)
    }
    return [...runs.values()]
  }
}

function linesOf({ id: run, command, at, options, owner, nodes, pending, switching }: JournalRun): Line[] {
  const plans = Array.from({ length: Math.ceil(nodes.length / NODES_PER_LINE) }, (_, index) => ({
    run,
    plan: { command, at, options, nodes: nodes.slice(index * NODES_PER_LINE, (index + 1) * NODES_PER_LINE) },
  }))
  const progress = nodes.flatMap((node): Line[] => {
    if (!pending.has(node)) return [{ run, node, done: true }]
    return switching.has(node) ? [{ run, node, switching: switching.get(node) }] : []
  })
  return [...plans, { run, owner }, ...progress]
}
