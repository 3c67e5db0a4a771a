export const SECOND = 1000
export const MINUTE = 60 * SECOND
export const HOUR = 60 * MINUTE
export const DAY = 24 * HOUR
export const YEAR = 365 * DAY

const UNITS: Record<string, number> = { y: YEAR, d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 }
const PART = /(\d+(?:\.\d+)?)(ms|[smhdy])/g

/** Milliseconds for "30s", "1h30m", "90d" or "0". Any other bare number is refused: its unit would be a guess. */
export function parseDuration(text: string): number | undefined {
  const compact = text.replace(/\s/g, '')
  if (compact === '0') return 0
  if (compact === '' || compact.replace(PART, '') !== '') return undefined
  let total = 0
  for (const [, amount, unit = ''] of compact.matchAll(PART)) total += Number(amount) * (UNITS[unit] ?? 0)
  return Math.round(total)
}

/** A length of time in one unit, for people: "45s", "12m", "364d". */
export function formatDuration(milliseconds: number): string {
  const size = Math.abs(milliseconds)
  if (size >= 2 * DAY) return `${Math.round(size / DAY)}d`
  if (size >= 2 * HOUR) return `${Math.round(size / HOUR)}h`
  if (size >= 2 * MINUTE) return `${Math.round(size / MINUTE)}m`
  return size >= SECOND ? `${Math.round(size / SECOND)}s` : `${Math.round(size)}ms`
}
