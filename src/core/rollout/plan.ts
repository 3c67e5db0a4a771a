import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import type { Context } from '../context/context.js'
import { Journal, type JournalRun } from '../folder/journal.js'
import { isRunningHere } from '../folder/lock/owner.js'
import { hasLogin } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'
import type { NodeResult } from './result.js'
import { type Selection, selectNodes } from './select.js'

export interface PlanOptions extends Selection {
  resume: boolean
  /** Which of the chosen nodes take part. By default, those with a login. */
  includes?: (spec: NodeSpec) => boolean
  /** Whether a resumed run includes its finished nodes. Only for work that skips a node which needs nothing. */
  includeFinished?: boolean
}

/** A run with this flag may skip nodes, so it does not finish an interrupted run that has none. */
const SELECTIVE = 'if-needed'

/** The nodes of one rollout, new or resumed, and its entry in the journal. */
export class RolloutPlan<Flag extends string = string> {
  readonly specs: readonly NodeSpec[]
  /** Chosen nodes that take no part in the rollout. The journal does not list them. */
  readonly excluded: readonly NodeSpec[]
  /** Nodes that the interrupted run had finished. */
  readonly finished: NodeResult[] = []
  /** The yes-or-no flags that say what the rollout does. A resumed one has those of its first run too. */
  readonly flags: Record<Flag, boolean>
  readonly #journal: Journal
  #entry: JournalRun | undefined

  constructor(
    { folder, progress }: Context,
    private readonly command: string,
    options: PlanOptions,
    flags: Record<Flag, boolean>,
  ) {
    this.#journal = new Journal(folder.dir)
    this.flags = { ...flags }
    const selected = selectNodes(folder, options)
    const { includes = hasLogin } = options
    this.specs = selected.filter(includes)
    this.excluded = selected.filter((spec) => !includes(spec))
    if (!options.resume || this.specs.length === 0) return

    const chosen = new Map(this.specs.map((spec) => [spec.name, spec]))
    const entry = this.#findResumable(chosen)
    this.#entry = entry
    const inherited = (Object.keys(flags) as Flag[]).filter((flag) => entry.options[flag])
    for (const flag of inherited) this.flags[flag] = true
    progress.warn(`resuming "${[command, ...inherited].join(' --')}" of ${entry.at}`)

    const planned = entry.nodes.flatMap((name) => chosen.get(name) ?? [])
    this.specs = planned
    if (options.includeFinished) return
    this.specs = planned.filter(({ name }) => entry.pending.has(name))
    const detail = 'finished already, or taken over by a later run'
    this.finished = planned.flatMap(({ name }) => (entry.pending.has(name) ? [] : { name, outcome: 'skipped', detail }))
  }

  /** Writes the run into the journal. A dry run does not call it. */
  async open(): Promise<void> {
    if (this.specs.length === 0 && !this.#entry) return
    if (this.#entry) return this.#journal.takeOver(this.#entry)
    const plan = { command: this.command, options: this.flags, nodes: namesOf(this.specs) }
    this.#entry = await this.#journal.begin(plan, (earlier) => !this.#selective || earlier.options[SELECTIVE] === true)
  }

  /** When the run first began, in milliseconds. */
  get startedAt(): number | undefined {
    return this.#entry && Date.parse(this.#entry.at)
  }

  /** The generation that the interrupted run was switching this node to. */
  interrupted(name: string): string | undefined {
    return this.#entry?.pending.has(name) ? this.#entry.switching.get(name) : undefined
  }

  async noteSwitching(name: string, generation: string): Promise<void> {
    if (this.#entry) await this.#journal.noteSwitching(this.#entry, name, generation)
  }

  async noteDone(name: string): Promise<void> {
    if (this.#entry) await this.#journal.noteDone(this.#entry, name)
  }

  get #selective(): boolean {
    const flags: Record<string, boolean> = this.flags
    return flags[SELECTIVE] === true
  }

  /** The latest run with chosen nodes left, preferring one of the same kind; or else the latest that had any. */
  #findResumable(chosen: ReadonlyMap<string, NodeSpec>): JournalRun {
    const runs = this.#journal.runsOf(this.command).filter(({ nodes }) => nodes.some((name) => chosen.has(name)))
    const unfinished = runs.filter(({ pending }) => [...pending].some((name) => chosen.has(name)))
    const alike = unfinished.filter(({ options }) => (options[SELECTIVE] === true) === this.#selective)
    const entry = alike.at(-1) ?? unfinished.at(-1) ?? runs.at(-1)
    if (!entry) {
      throw new InputError(
        'nothing-to-resume',
        `the journal has no ${this.command} of these nodes`,
        'Leave out --resume.',
      )
    }
    if (entry.owner && isRunningHere(entry.owner)) {
      throw new InputError(
        'still-running',
        `that run is still running, as process ${entry.owner.pid}`,
        'Let it finish.',
      )
    }
    return entry
  }
}
