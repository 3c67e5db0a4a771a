// Values as other tools and spreadsheets spell them.
import { InputError } from '../../errors.js'
import { quoted } from '../../text.js'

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
