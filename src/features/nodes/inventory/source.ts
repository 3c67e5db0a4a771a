import { createReadStream, readFileSync, statSync } from 'node:fs'
import type { Readable } from 'node:stream'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { decodeLeniently, printable } from '../../../lib/text.js'
import { type SourceLocation, tooLarge } from './model.js'

const MAX_BYTES = 256 * 1024 * 1024
const MAX_LINES = 10_000_000
const MAX_LINE_LENGTH = 65_536

/** The text of a file, a pipe, or for "-" standard input. `file` is its name in errors. */
export async function readSource(path: string, file: string): Promise<string> {
  try {
    if (path === '-') return decodeLeniently(await drain(process.stdin, file))
    const stats = statSync(path)
    if (stats.isDirectory()) {
      const hint = 'Name the inventory file in it, or run: ansible-inventory -i FOLDER --list | certlet node import -'
      throw new InputError('no-inventory', `${file} is a folder`, hint)
    }
    refuseOversize(stats.size, file)
    return decodeLeniently(stats.isFile() ? readFileSync(path) : await drain(createReadStream(path), file))
  } catch (error) {
    if (error instanceof InputError) throw error
    const cause = codeOf(error) === 'ENOENT' ? 'there is no such file' : printable(messageOf(error))
    throw new InputError('no-inventory', `cannot read ${file}: ${cause}`, 'Check the path and its permissions.')
  }
}

async function drain(stream: Readable, file: string): Promise<Buffer> {
  // Only the pages that are written use memory, and this avoids a second copy.
  const bytes = Buffer.allocUnsafeSlow(MAX_BYTES)
  let size = 0
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    refuseOversize(size + chunk.length, file)
    size += chunk.copy(bytes, size)
  }
  return bytes.subarray(0, size)
}

function refuseOversize(size: number, file: string): void {
  if (size > MAX_BYTES) throw tooLarge({ file }, 'it exceeds the limit of 256 MiB')
}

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
