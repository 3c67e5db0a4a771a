import { parseDurationFlag } from '../../../core/cli/flags.js'
import { MINUTE, YEAR } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'

/** From --lifetime. Someone who writes 12m for a year would stop the cluster twelve minutes later. */
export function parseLifetime(text: string | undefined): number | undefined {
  if (text === undefined) return undefined
  if (/^[\d.\s]+m\s*$/.test(text)) {
    const cause = `--lifetime ${quoted(text)} is in minutes, not months, and the cluster stops when it ends`
    throw new InputError(
      'bad-flag',
      cause,
      'Give hours, days or years, such as 180d or 2y. If you do mean minutes, give seconds.',
    )
  }
  return parseDurationFlag('lifetime', text, { min: MINUTE, max: 100 * YEAR })
}
