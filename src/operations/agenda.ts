import type { ClusterFolder } from '../cluster/folder.js'
import { Journal, type JournalRun } from '../cluster/journal.js'
import type { NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import type { NodeResult } from './result.js'
import { type Selection, selectNodes } from './select.js'

export interface AgendaOptions extends Selection {
  resume: boolean
}

/** The nodes of one rollout, new or resumed, and its entry in the journal. */
export class Agenda<Option extends string = string> {
  readonly specs: readonly NodeSpec[]
  /** Nodes that the interrupted run had finished. */
  readonly finished: NodeResult[] = []
  /** The yes-or-no options that say what the rollout does. A resumed one has those of its first run too. */
  readonly options: Record<Option, boolean>
  readonly #journal: Journal
  #entry: JournalRun | undefined

  constructor(
    folder: ClusterFolder,
    private readonly command: string,
    choice: AgendaOptions,
    options: Record<Option, boolean>,
  ) {
    this.#journal = new Journal(folder.dir)
    this.options = { ...options }
    this.specs = selectNodes(folder, choice)
    if (!choice.resume) return
    const entry = this.#journal.resumable(command)
    if (!entry)
      throw new InputError('nothing-to-resume', `no ${command} was started from this folder`, 'Leave out --resume.')
    this.#entry = entry
    for (const name of Object.keys(options) as Option[]) this.options[name] ||= entry.options[name] === true
    const chosen = new Map(this.specs.map((spec) => [spec.name, spec]))
    const planned = entry.nodes.flatMap((name) => chosen.get(name) ?? [])
    this.specs = planned.filter(({ name }) => entry.pending.has(name))
    const detail = `finished since the run of ${entry.at} began`
    this.finished = planned.flatMap(({ name }) => (entry.pending.has(name) ? [] : { name, outcome: 'skipped', detail }))
  }

  /** Until this is called, as in a dry run it never is, nothing is written. */
  async open(): Promise<void> {
    this.#entry ??= await this.#journal.begin(
      this.command,
      this.options,
      this.specs.map(({ name }) => name),
    )
  }

  /** When the run first began, in milliseconds. */
  get began(): number | undefined {
    return this.#entry && Date.parse(this.#entry.at)
  }

  /** The generation that the interrupted run was switching this node to. */
  interrupted(name: string): string | undefined {
    return this.#entry?.switching.get(name)
  }

  async noteSwitching(name: string, generation: string): Promise<void> {
    if (this.#entry) await this.#journal.noteSwitching(this.#entry, name, generation)
  }

  async noteDone(name: string): Promise<void> {
    if (this.#entry) await this.#journal.noteDone(this.#entry, [name])
  }
}
