import { appendFileSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'

const SANS = Array.from({ length: 80 }, (_, index) => `name-${index}.nodes.example`)
const TIME = '2026-01-01T00:00:00.000Z'

/** Of about 2 KB, so that few fill a ledger. */
export const entry = (serial, issuer = 'old') => ({
  node: 'n',
  serial,
  sans: SANS,
  issuedAt: TIME,
  notAfter: TIME,
  issuer,
})

/** Appends at least this many bytes of entries, and returns their serials. */
export function fillLedger(dir, bytes) {
  const line = (serial) => `${JSON.stringify({ version: 1, ...entry(serial) })}\n`
  const serials = Array.from({ length: Math.ceil(bytes / line('').length) }, (_, index) => String(index))
  mkdirSync(join(dir, 'state'), { recursive: true })
  for (let start = 0; start < serials.length; start += 1000)
    appendFileSync(
      join(dir, 'state/ledger.jsonl'),
      serials
        .slice(start, start + 1000)
        .map(line)
        .join(''),
    )
  return serials
}
