// Parses values as other tools and spreadsheets write them.

import { parseTarget } from '../../../core/folder/config/values.js'
import { InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isAddress } from '../../../lib/x509/names.js'

const NUMBER = /^(?:[\d.,]+(?:e[-+]?\d+)?|0x[\da-f]+)$/i
const DATE =
  /^(?:\d{4}-\d\d?-\d\d?|\d\d?-(?:\d\d?|[a-z]{3})-\d{4}|\d\d?-(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:-\d\d)?)$/i

/** Refuses numbers: a spreadsheet may turn 192.168.100.101 into one, and a resolver reads "2" as 0.0.0.2. */
export function parseHost(text: string, what: string): string {
  // Four numbers are a mistyped address, which parseTarget explains.
  if (NUMBER.test(text) && !isAddress(text) && text.split('.').length !== 4) {
    const hint = 'Write the whole address, such as 192.0.2.10. In a spreadsheet, format its column as text.'
    throw new InputError('bad-value', `${what} ${quoted(text)} is a number, not a host name or an address`, hint)
  }
  return parseTarget(notADate(text, what), what)
}

export function notADate(text: string, what: string): string {
  if (!DATE.test(text)) return text
  const hint = 'Correct it, or delete the row if it is not a node.'
  throw new InputError('bad-value', `${what} ${quoted(text)} is a date`, hint)
}

export function parsePort(text: string, what: string): number {
  const port = /^\+?\d{1,5}(?:[.,]0{1,2})?$/.test(text.trim()) ? Number.parseInt(text, 10) : 0
  if (port >= 1 && port <= 65_535) return port
  throw new InputError('bad-value', `${what} ${quoted(text)} is not a port`, 'Give a whole number from 1 to 65535.')
}

export function parseSwitch(text: string, what: string): boolean {
  if (/^(?:true|yes|on|y|t|1)$/i.test(text)) return true
  if (/^(?:false|no|off|n|f|0)$/i.test(text)) return false
  throw new InputError('bad-value', `${what} ${quoted(text)} is neither true nor false`, 'Give true or false.')
}
