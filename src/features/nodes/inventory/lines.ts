import { type SourceLocation, tooLarge } from './model.js'

const MAX_LINES = 10_000_000
const MAX_LINE_LENGTH = 65_536

/** Yields the non-empty lines lazily, so that a file over a limit is refused before all of it is split. */
export function* linesOf(text: string, file: string): Generator<[text: string, line: number]> {
  for (let start = 0, line = 1; start < text.length; line++) {
    if (line > MAX_LINES) throw tooLarge({ file }, 'it has more than 10,000,000 lines')
    const found = text.indexOf('\n', start)
    const end = found < 0 ? text.length : found
    if (end > start) yield [text.slice(start, end), line]
    start = end + 1
  }
}

/** The trimmed lines that are neither blank nor a comment. */
export function* statementsOf(text: string, file: string): Generator<[text: string, place: SourceLocation]> {
  for (const [raw, line] of linesOf(text, file)) {
    const statement = raw.trim()
    if (statement === '' || /^(?:#|;|\/\/)/.test(statement)) continue
    if (statement.length > MAX_LINE_LENGTH)
      throw tooLarge({ file, line }, 'the line is longer than 65,536 characters', 'Give one host a line.')
    yield [statement, { file, line }]
  }
}

export function withoutComment(statement: string): string {
  return statement.replace(/\s[#;].*/s, '').trim()
}
