import type { createLogUpdate } from 'log-update'
import { formatDuration, MINUTE, SECOND } from '../../lib/duration.js'
import type { CertletError } from '../../lib/errors.js'
import { listed, printable } from '../../lib/text.js'
import type { NodeResult, Progress } from '../rollout/result.js'
import { stderrColour as colour } from './colour.js'
import { errorLines, warningLine } from './error.js'
import { failureText, hintFor, successLines, verboseLines } from './results.js'

/** The part of the screen that is redrawn. */
type Footer = ReturnType<typeof createLogUpdate>

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'
const FRAME_MS = 100
const MAX_ROWS = 8
const BAR_WIDTH = 24
/** In a log, a shorter time left is not worth a line. */
const MIN_LOGGED_MS = 30 * SECOND
/** An IP address or a host name with a number in it, with or without a user and a port. */
const ADDRESS = /^(?=.*\d)(\S+@)?(\[?[\da-f]*:[\da-f:]+\]?|[\w-]+(\.[\w-]+)+|[\w-]+(?=:\d))(:\d+)?[:.]?$/i

/** On stderr: a line for each finished node, with a failure that many share printed once, and on a terminal what the others are doing. */
export class ProgressDisplay implements Progress {
  readonly #doing = new Map<string, string>()
  readonly #timer: NodeJS.Timeout | undefined
  readonly #failures = new Repeats()
  readonly #warnings = new Repeats()
  readonly #warned = new Set<string>()
  #failed = 0
  #total = 0
  #finished = 0
  #began = Date.now()
  /** When the rollout expects to end. */
  #endsAt: number | undefined
  #timeLoggedAt = 0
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
    this.#printRepeats()
    this.#total = total
    this.#failed = 0
    this.#finished = 0
    this.#began = Date.now()
    this.#endsAt = undefined
    this.#timeLoggedAt = 0
  }

  step(name: string, doing: string): void {
    this.#doing.set(name, doing)
  }

  finish(name: string, result?: NodeResult): void {
    this.#doing.delete(name)
    this.#finished++
    if (!result) return
    for (const warning of result.warnings ?? []) {
      if (this.verbose || this.#warnings.isFirst(name, warning)) this.#print(warningLine(`${name}: ${warning}`))
    }
    if (result.error) this.#printFailure(result, result.error)
    else for (const line of successLines(result)) this.#print(line)
    if (this.verbose) for (const line of verboseLines(result)) this.#print(line)
  }

  /** A terminal shows it in the bar. A log gets a line, at most once a minute. */
  timeLeft(milliseconds: number): void {
    const now = Date.now()
    this.#endsAt = now + milliseconds
    if (this.footer || milliseconds < MIN_LOGGED_MS || now < this.#timeLoggedAt + MINUTE) return
    this.#timeLoggedAt = now
    this.#print(`${this.#finished} of ${this.#total} nodes done, about ${formatDuration(milliseconds)} left`)
  }

  heading(text: string): void {
    this.#printRepeats()
    this.#print(colour.bold(printable(text)))
  }

  /** The same text is printed once. */
  warn(text: string): void {
    if (!this.#warned.has(text)) this.#print(warningLine(text))
    this.#warned.add(text)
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
    this.#printRepeats()
    this.footer?.clear()
    this.footer?.done()
  }

  #printFailure(result: NodeResult, error: CertletError): void {
    const text = failureText(result, error)
    this.#failed++
    if (!this.verbose && !this.#failures.isFirst(result.name, `${error.code} ${text}`)) return
    this.#print(errorLines(`${result.name}: ${text}`, hintFor(error, result.name)))
  }

  #printRepeats(): void {
    for (const line of this.#warnings.takeLines('warning')) this.#print(warningLine(line))
    for (const line of this.#failures.takeLines('failure')) this.#print(`${colour.red('✖')} ${line}`)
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
    const atThisPace = this.#began + ((Date.now() - this.#began) / this.#finished) * this.#total
    const left = (this.#endsAt ?? atThisPace) - Date.now()
    const estimate = Number.isFinite(left) ? `, about ${formatDuration(Math.max(left, SECOND))} left` : ''
    const failed = this.#failed > 0 ? `, ${this.#failed} failed` : ''
    const bar = colour.green('█'.repeat(filled)) + colour.dim('░'.repeat(BAR_WIDTH - filled))
    return `${bar} ${this.#finished}/${this.#total}${failed}${estimate}`
  }
}

/** Finds the messages that many nodes share, so that each is printed once. */
class Repeats {
  readonly #nodes = new Map<string, string[]>()

  /** False if an earlier node had the same message, but for its own name and address. */
  isFirst(node: string, message: string): boolean {
    const words = message.split(/([\s"(),;]+)/)
    const key = words.map((word) => (word.split(':')[0] === node || ADDRESS.test(word) ? '' : word)).join('')
    if (this.#nodes.get(key)?.push(node)) return false
    this.#nodes.set(key, [node])
    return true
  }

  /** One line for each message that was held back. */
  takeLines(noun: string): string[] {
    const lines = [...this.#nodes.values()].flatMap(([first, ...others]) =>
      others.length > 0 ? `${listed(others, others.length)}: the same ${noun} as ${first}` : [],
    )
    this.#nodes.clear()
    return lines
  }
}
