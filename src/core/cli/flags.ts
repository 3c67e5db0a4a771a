import { Flags } from '@oclif/core'
import { formatDuration, parseDuration } from '../../lib/duration.js'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'

export function parseDurationFlag(name: string, text: string, { min = 1, max = Number.MAX_SAFE_INTEGER } = {}): number {
  const milliseconds = parseDuration(text)
  if (milliseconds !== undefined && milliseconds >= min && milliseconds <= max) return milliseconds
  const refusal = (problem: string, hint: string): InputError =>
    new InputError('bad-flag', `--${name} ${quoted(text)} ${problem}`, hint)
  if (milliseconds === undefined)
    throw refusal('is not a length of time', 'Give a number and a unit: 30s, 5m, 2h or 90d.')
  throw milliseconds < min
    ? refusal('is too short', `Give at least ${formatDuration(min)}.`)
    : refusal('is too long', `Give at most ${formatDuration(max)}.`)
}

export const connectionFlag = Flags.custom({ helpGroup: 'CONNECTION' })

export const caKeyFileFlag = Flags.string({
  summary: 'Read the CA key from this file or pipe, not from the cluster folder.',
  env: 'CERTLET_CA_KEY_FILE',
  helpGroup: 'ADVANCED',
  helpValue: 'FILE',
})

export const textFlag = (summary: string, helpValue: string, helpGroup?: string) =>
  Flags.string({ summary, helpValue, ...(helpGroup && { helpGroup }) })

/** A flag that takes one value each time it is given. */
export const repeatableFlag = (summary: string, helpValue: string, helpGroup?: string) =>
  Flags.string({ summary, helpValue, ...(helpGroup && { helpGroup }), multiple: true, multipleNonGreedy: true })

export const dryRunFlag = Flags.boolean({ summary: 'Show what would be done, and change nothing.' })

export function parseCountFlag(name: string, text: string, min: number, max: number): number {
  const count = /^\d{1,9}$/.test(text.trim()) ? Number(text) : Number.NaN
  if (count >= min && count <= max) return count
  throw new InputError(
    'bad-flag',
    `--${name} ${quoted(text)} is not allowed`,
    `Give a whole number from ${min} to ${max}.`,
  )
}
