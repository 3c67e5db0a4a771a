// Lines that several commands print on stdout.
import { printable } from '../../lib/text.js'
import { stdoutColour as colour } from './colour.js'

export const DRY_RUN = 'This was a dry run: nothing was changed.'

export const noticeLine = (notice: string): string => `${colour.yellow('!')} ${printable(notice)}`

export const nextLine = (command: string): string => `Next: ${colour.bold(printable(command))}`

/** What was done, what the operator should know, and the command to run next. */
export function successText(done: string, notices: readonly string[] = [], next?: string): string {
  const lines = [`${colour.green('✔')} ${printable(done)}`, ...notices.map(noticeLine)]
  return (next === undefined ? lines : [...lines, nextLine(next)]).join('\n')
}
