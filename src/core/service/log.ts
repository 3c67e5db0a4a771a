import { SECOND } from '../../lib/duration.js'
import { asCertletError } from '../../lib/errors.js'
import { shorten } from '../../lib/text.js'
import { RateLimit } from './limits.js'

type Level = 'info' | 'warn' | 'error'
export type Fields = Record<string, unknown>

/** One JSON object a line. No field may hold a secret. */
export type Log = (level: Level, event: string, fields?: Fields) => void

const MAX_TEXT = 2000
/** JSON.stringify leaves these raw, and a terminal or a line-based log reader would act on them. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu

const escaped = (character: string): string =>
  character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)

const shortened = (_key: string, value: unknown): unknown =>
  typeof value === 'string' ? shorten(value, MAX_TEXT) : value

export function jsonLog(write: (line: string) => unknown): Log {
  return (level, event, fields) => {
    const own = { event, level, time: new Date().toISOString() }
    // `own` is copied twice, so that its fields come first and cannot be overwritten.
    // Spreading it into a new object would leave over 1 kB a line in V8's old space.
    const line = Object.assign({ event, level, time: own.time }, fields, own)
    write(`${JSON.stringify(line, shortened).replace(UNPRINTABLE, escaped)}\n`)
  }
}

export function errorFields(error: unknown): Fields {
  const { code, message, hint } = asCertletError(error)
  return code === 'unexpected' && error instanceof Error
    ? { code, message, stack: error.stack }
    : { code, message, hint }
}

/** Any client can cause a warning, so warnings and errors are rate-limited by event. `flush` logs the drops. */
export function rateLimitedLog(log: Log, { perSecond = 10, burst = 1000 } = {}): { log: Log; flush(): void } {
  const budget = new RateLimit(perSecond, burst)
  const dropped = new Map<string, number>()
  const flush = (): void => {
    if (dropped.size > 0) log('warn', 'lines-dropped', { counts: Object.fromEntries(dropped) })
    dropped.clear()
  }
  return {
    flush,
    log(level, event, fields) {
      if (level === 'info' || budget.take(`${level} ${event}`) === 0) return log(level, event, fields)
      if (dropped.size === 0) setTimeout(flush, 10 * SECOND).unref()
      dropped.set(event, (dropped.get(event) ?? 0) + 1)
    },
  }
}
