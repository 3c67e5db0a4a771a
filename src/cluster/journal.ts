import { randomUUID } from 'node:crypto'
import * as z from 'zod/mini'
import { AppendLog } from './log.js'

const record = z.object({
  run: z.string(),
  /** The first lines of a run: what it is, and its nodes. */
  plan: z.optional(
    z.object({
      command: z.string(),
      at: z.string(),
      options: z.record(z.string(), z.boolean()),
      nodes: z.array(z.string()),
    }),
  ),
  node: z.optional(z.string()),
  /** Written before the node is switched to this generation. */
  switching: z.optional(z.string()),
  done: z.optional(z.boolean()),
})
type Line = z.infer<typeof record>

export interface JournalRun {
  id: string
  command: string
  /** ISO 8601. */
  at: string
  options: Record<string, boolean>
  nodes: string[]
  /** The nodes that are neither finished nor part of a later run of the same command. */
  pending: Set<string>
  /** The generation that each pending node was being switched to, if it got so far. */
  switching: Map<string, string>
}

// Keeps a line far below the log's limit.
const NODES_A_LINE = 1000

/** What each rollout set out to do, and how far it came. */
export class Journal {
  private readonly log: AppendLog<Line>

  constructor(dir: string) {
    this.log = new AppendLog<Line>(dir, 'journal', { version: 1, record })
  }

  /** Starts a run, and drops the runs that have nothing left to do. */
  async begin(command: string, options: Record<string, boolean>, nodes: readonly string[]): Promise<JournalRun> {
    const [id, at] = [randomUUID().slice(0, 8), new Date().toISOString()]
    const run = { id, command, at, options, nodes: [...nodes], pending: new Set(nodes), switching: new Map() }
    await this.log.rewrite(() => {
      const earlier = this.runs()
      supersede(earlier, command, nodes)
      return [...earlier.filter(({ pending }) => pending.size > 0), run].flatMap(linesOf)
    })
    return run
  }

  /** The latest run of a command that has nodes left, or else its latest run. */
  resumable(command: string): JournalRun | undefined {
    const runs = this.runs().filter((run) => run.command === command)
    return runs.findLast(({ pending }) => pending.size > 0) ?? runs.at(-1)
  }

  noteSwitching({ id }: JournalRun, node: string, generation: string): Promise<void> {
    return this.log.append([{ run: id, node, switching: generation }])
  }

  noteDone({ id }: JournalRun, nodes: readonly string[]): Promise<void> {
    return this.log.append(nodes.map((node) => ({ run: id, node, done: true })))
  }

  private runs(): JournalRun[] {
    const runs = new Map<string, JournalRun>()
    for (const { run: id, plan, node = '', switching, done } of this.log.reader().next()) {
      if (plan && !runs.has(id)) runs.set(id, { ...plan, id, nodes: [], pending: new Set(), switching: new Map() })
      const run = runs.get(id)
      for (const name of plan?.nodes ?? []) {
        run?.nodes.push(name)
        run?.pending.add(name)
      }
      if (switching !== undefined) run?.switching.set(node, switching)
      if (done) run?.pending.delete(node)
    }
    return [...runs.values()]
  }
}

function supersede(runs: readonly JournalRun[], command: string, nodes: readonly string[]): void {
  for (const run of runs.filter((other) => other.command === command))
    for (const node of nodes) run.pending.delete(node)
}

function linesOf({ id: run, command, at, options, nodes, pending, switching }: JournalRun): Line[] {
  const plans = Array.from({ length: Math.ceil(nodes.length / NODES_A_LINE) }, (_, index) => ({
    run,
    plan: { command, at, options, nodes: nodes.slice(index * NODES_A_LINE, (index + 1) * NODES_A_LINE) },
  }))
  const progress = nodes.flatMap((node): Line[] => {
    if (!pending.has(node)) return [{ run, node, done: true }]
    return switching.has(node) ? [{ run, node, switching: switching.get(node) }] : []
  })
  return [...plans, ...progress]
}
