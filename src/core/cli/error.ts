import { asCertletError, codeOf } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import { stderrColour } from './colour.js'

export function errorLines(message: string, hint: string): string {
  return `${stderrColour.red('✖')} ${printable(message)}\n  ${printable(hint)}`
}

/** Prints a refusal, and returns its exit status. */
export function showError(thrown: unknown, json: boolean): number {
  const { code, message, hint, exitCode } = asCertletError(thrown)
  process.stderr.write(`${errorLines(message, hint)}\n`)
  if (process.env.DEBUG) process.stderr.write(`${traceOf(thrown).map(printable).join('\n')}\n`)
  if (json) showJson({ error: { code, message, hint } })
  return exitCode
}

/** Where an error and its causes arose. Their messages and fields stay out: a parser's hold what it was given. */
function traceOf(error: unknown): string[] {
  if (!(error instanceof Error)) return []
  const frames = (error.stack ?? '').replace(error.message, '').match(/^ +at .*/gm) ?? []
  return [`${error.name} ${codeOf(error) ?? ''}`.trim(), ...frames, ...traceOf(error.cause)]
}

export function showJson(document: unknown): void {
  // JSON.stringify leaves C1 controls raw, and a terminal would obey them.
  const text = JSON.stringify(document, null, 2).replace(/[\x7f-\x9f]/g, (c) => `\\u00${c.charCodeAt(0).toString(16)}`)
  process.stdout.write(`${text}\n`)
}

export const warningLine = (text: string): string => `${stderrColour.yellow('!')} ${printable(text)}`
