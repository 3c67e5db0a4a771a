import { stderrColour, stdoutColour } from '../../core/cli/colour.js'
import { CertletError } from '../../lib/errors.js'
import type { SandboxCli } from './sandbox-cli.js'

/** What the demo shows: numbered steps, certlet's commands with their output, and the results of its own checks. */
export class Transcript {
  private readonly output: NodeJS.WriteStream & { fd: number }
  private readonly colour: typeof stdoutColour
  private steps = 0

  constructor(
    private readonly cli: SandboxCli,
    json: boolean,
    private readonly signal: AbortSignal,
  ) {
    this.output = json ? process.stderr : process.stdout
    this.colour = json ? stderrColour : stdoutColour
  }

  print(line: string): void {
    this.output.write(`${line}\n`)
  }

  step(title: string): void {
    this.print(this.colour.bold(`\n${++this.steps}. ${title}`))
  }

  result(isGood: boolean, line: string): void {
    this.print(`${isGood ? this.colour.green('✔') : this.colour.red('✖')} ${line}`)
  }

  /** Fails unless the command exits with `status`. */
  certlet(args: readonly string[], status = 0): Promise<void> {
    this.print(this.colour.cyan(`$ certlet ${args.join(' ')}`))
    return this.cli.run(args, { stdout: this.output.fd, status, signal: this.signal })
  }
}

export function requireAll<Check extends { name: string }>(
  checks: readonly Check[],
  isExpected: (check: Check) => boolean,
  problem: string,
): void {
  const wrong = checks.find((check) => !isExpected(check))
  if (!wrong) return
  throw new CertletError('demo-failed', `${wrong.name} ${problem}`, 'This is a bug in certlet: please report it.')
}
