import { closeSync, fstatSync, openSync, readSync } from 'node:fs'
import type * as z from 'zod/mini'
import { codeOf, InputError } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { quoted } from '../../../lib/text.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './read-errors.js'

export const MAX_LINE_BYTES = 1024 * 1024
export const NEWLINE = 0x0a
/** Written on every line, as a git merge may mix lines from different releases. */
export const LOG_VERSION = 1

/** `trim` also removes a byte-order mark, which JSON does not allow. */
export const parseJsonLine = (line: string): unknown => parseJson(line.trim())

/** Follows a log: each call of `next` gives the records that were added since the last. It needs no lock. */
export class LogReader<T> {
  /** How many lines have been read. */
  lines = 0
  private offset = 0
  private inode = 0
  private lastLine: Buffer = Buffer.alloc(0)

  /** `schema` is for a line without its version. */
  constructor(
    readonly path: string,
    private readonly schema: z.ZodMiniType<T>,
  ) {}

  /** Makes `next` begin again at the first line. */
  rewind(): void {
    this.offset = this.lines = 0
  }

  /** If the file was replaced, by compaction or by git, calls `onRestart` and begins again at its first line. */
  *next(onRestart?: () => void): Generator<T> {
    const file = this.open()
    try {
      const { ino, size } = file === undefined ? { ino: 0, size: 0 } : fstatSync(file)
      if (this.offset > 0 && (file === undefined || ino !== this.inode || !this.endsAsBefore(file))) {
        this.rewind()
        onRestart?.()
      }
      this.inode = ino
      if (file !== undefined) yield* this.readTo(file, size)
    } finally {
      if (file !== undefined) closeSync(file)
    }
  }

  private *readTo(file: number, size: number): Generator<T> {
    while (this.offset < size) {
      const chunk = this.read(file, this.offset, Math.min(size - this.offset, MAX_LINE_BYTES))
      let start = 0
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const record = this.parse(chunk.toString('utf8', start, end))
        this.lastLine = chunk.subarray(start, end + 1)
        this.offset += this.lastLine.length
        this.lines++
        start = end + 1
        if (record !== undefined) yield record
      }
      if (start > 0) continue
      if (chunk.length === MAX_LINE_BYTES) throw this.damaged('the line is longer than 1 MiB')
      // A last line without a newline is an unfinished write, unless it is whole and an editor dropped the newline.
      const rest = chunk.toString()
      const record = parseJsonLine(rest) === undefined ? undefined : this.parse(rest)
      if (record !== undefined) yield record
      return
    }
  }

  private parse(line: string): T | undefined {
    const text = line.trim()
    if (text === '') return undefined
    const value = parseJson(text)
    if (value === undefined && CONFLICT_MARKER.test(text))
      throw mergeConflict(this.where(), 'Delete the marker lines, and keep the lines of both sides.')
    if (typeof value === 'object' && value !== null && 'version' in value) {
      refuseNewerFormat(this.where(), value.version, LOG_VERSION)
      const result = this.schema.safeParse(value)
      if (result.success) return result.data
    }
    throw this.damaged(`${quoted(text)} is not a record`)
  }

  /** Inode numbers are soon reused, so an equal one does not prove that this is the same file. */
  private endsAsBefore(file: number): boolean {
    return this.read(file, this.offset - this.lastLine.length, this.lastLine.length).equals(this.lastLine)
  }

  private open(): number | undefined {
    try {
      return openSync(this.path, 'r')
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined
      throw unreadable(this.path, error)
    }
  }

  private read(file: number, position: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length)
    try {
      return bytes.subarray(0, readSync(file, bytes, 0, length, position))
    } catch (error) {
      throw unreadable(this.path, error)
    }
  }

  private where(): string {
    return `${this.path}, line ${this.lines + 1}`
  }

  private damaged(cause: string): InputError {
    return new InputError('bad-state', `${this.where()}: ${cause}`, 'Restore the file from git, or delete that line.')
  }
}
