import { describe, expect, test } from 'vitest'
import { withoutExamples } from './examples.js'
import { type Command, commandsIn, read } from './markdown.js'
import { Shell, type ShellOptions } from './shell.js'

type Replacements = Record<string, string>

interface RunOptions extends ShellOptions {
  /** The exit status that the command must have. */
  status?: number
  /** Beside those of the reader. */
  replace?: Replacements
}

/**
 * The tests of one page. `open` takes a `cli()`, for its folder and variables, and the replacements for the page's
 * examples. A last test fails if a command was not run: in a lab one of a ```sh lab block, else one of a ```sh block.
 */
export function describePage(page: string, tests: (open: (certlet, replacements?: Replacements) => Reader) => void) {
  const commands = commandsIn(read(page))
  const done = new Set<Command>()
  describe(page, () => {
    tests(({ dir, env }, replacements = {}) => new Reader(new Shell(dir, env), commands, done, replacements))

    test('every command was run', () => {
      const due = commands.filter(({ place }) => place === (process.env.LAB ? 'lab' : 'sandbox'))
      expect(due.filter((command) => !done.has(command)).map(({ text }) => text)).toEqual([])
    })
  })
}

/** Types a page's commands. A test names one by its first words, and gets the first such that has not run yet. */
class Reader {
  constructor(
    /** For commands that are not on the page. */
    readonly shell: Shell,
    private readonly commands: Command[],
    private readonly done: Set<Command>,
    private readonly replacements: Replacements,
  ) {}

  run(start: string, options: RunOptions = {}) {
    return this.#run(this.#find(start), options)
  }

  /** Runs that command and the rest of its block, and returns their results. */
  async runBlock(start: string, options: RunOptions = {}) {
    const first = this.#find(start)
    const rest = this.commands.slice(this.commands.indexOf(first)).filter(({ block }) => block === first.block)
    const results = []
    for (const command of rest) results.push(await this.#run(command, options))
    return results
  }

  /** For a service. The test must see for itself that it serves. */
  start(start: string, options: RunOptions = {}) {
    return this.shell.start(this.#take(this.#find(start), options), options)
  }

  #find(start: string): Command {
    const isDue = (command: Command) =>
      !this.done.has(command) && (command.place === 'lab') === Boolean(process.env.LAB)
    const matching = this.commands.filter(({ text }) => text.startsWith(start))
    if (matching.length === 0) throw new Error(`no command on the page begins with: ${start}`)
    return matching.find(isDue) ?? matching[0]
  }

  #take(command: Command, { replace }: RunOptions): string {
    this.done.add(command)
    return withoutExamples(command.text, { ...this.replacements, ...replace })
  }

  async #run(command: Command, options: RunOptions) {
    const line = this.#take(command, options)
    const result = await this.shell.run(line, options)
    expect(result.exitCode, `${line}\n${result.all}\n`).toBe(options.status ?? 0)
    return result
  }
}
