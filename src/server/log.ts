export type Level = 'info' | 'warn' | 'error'
export type Fields = Record<string, unknown>

/** One JSON object a line. No field may hold a secret. */
export type Log = (level: Level, event: string, fields?: Fields) => void
