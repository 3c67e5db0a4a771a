import { formatDuration } from '../../lib/duration.js'
import type { CertletError } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { NodeResult, Progress } from '../rollout/result.js'
import { stderrColour as colour } from './colour.js'
import { errorLines } from './error.js'
import { resultLines } from './results.js'

/** The part of the screen that is redrawn. */
interface Footer {
  (text: string): void
  clear(): void
  done(): void
}

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'
const FRAME_MS = 100
const MAX_ROWS = 8
const BAR_WIDTH = 24

/** On stderr: a line for each finished node, and on a terminal what the others are doing. */
export class ProgressDisplay implements Progress {
  readonly #doing = new Map<string, string>()
  readonly #timer: NodeJS.Timeout | undefined
  #total = 0
  #finished = 0
  #began = Date.now()
  /** Lines that came while a question was on the screen. */
  #held: string[] | undefined

  private constructor(
    private readonly footer: Footer | undefined,
    private readonly verbose: boolean,
  ) {
    this.#timer = footer && setInterval(() => this.#draw(), FRAME_MS).unref()
  }

  static async open(verbose: boolean): Promise<ProgressDisplay> {
    if (!process.stderr.isTTY || process.env.TERM === 'dumb') return new ProgressDisplay(undefined, verbose)
    const { createLogUpdate } = await import('log-update')
    // Hiding the cursor would install signal handlers, which end the process at the first Ctrl-C.
    return new ProgressDisplay(createLogUpdate(process.stderr, { showCursor: true }), verbose)
  }

  begin(total: number): void {
    this.#total = total
    this.#finished = 0
    this.#began = Date.now()
  }

  step(name: string, doing: string): void {
    this.#doing.set(name, doing)
  }

  finish(name: string, result?: NodeResult): void {
    this.#doing.delete(name)
    this.#finished++
    if (result) for (const line of resultLines(result, this.verbose)) this.#print(line)
  }

  warn(text: string): void {
    this.#print(`${colour.yellow('!')} ${printable(text)}`)
  }

  fail({ message, hint }: CertletError): void {
    this.#print(errorLines(message, hint))
    process.exitCode = 1
  }

  async aside<T>(ask: () => Promise<T>): Promise<T> {
    const held: string[] = []
    this.#held = held
    this.footer?.clear()
    try {
      return await ask()
    } finally {
      this.#held = undefined
      for (const line of held) this.#print(line)
    }
  }

  close(): void {
    clearInterval(this.#timer)
    this.footer?.clear()
    this.footer?.done()
  }

  #print(line: string): void {
    if (this.#held) {
      this.#held.push(line)
      return
    }
    this.footer?.clear()
    process.stderr.write(`${line}\n`)
  }

  #draw(): void {
    if (this.#held || this.#doing.size === 0) return
    const spinner = colour.cyan(SPINNER[Math.floor(Date.now() / FRAME_MS) % SPINNER.length])
    const busy = [...this.#doing].filter(([, doing]) => doing !== 'waiting')
    const rows = busy.slice(0, MAX_ROWS).map(([name, doing]) => `${spinner} ${name}: ${printable(doing)}`)
    if (busy.length > MAX_ROWS) rows.push(colour.dim(`  and ${busy.length - MAX_ROWS} more`))
    if (this.#total > 1) rows.push(this.#bar())
    this.footer?.(rows.join('\n'))
  }

  #bar(): string {
    const filled = Math.round((BAR_WIDTH * this.#finished) / this.#total)
    const left = ((Date.now() - this.#began) / this.#finished) * (this.#total - this.#finished)
    const estimate = this.#finished > 0 ? `, about ${formatDuration(Math.max(left, 1000))} left` : ''
    return `${colour.green('█'.repeat(filled))}${colour.dim('░'.repeat(BAR_WIDTH - filled))} ${this.#finished}/${this.#total}${estimate}`
  }
}
