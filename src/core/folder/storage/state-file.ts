import { mkdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import * as z from 'zod/mini'
import { codeOf, InputError } from '../../../lib/errors.js'
import { decodeText } from '../../../lib/text.js'
import { writeDurably, writeFailure } from './durable.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './read-errors.js'

const MAX_BYTES = 4 * 1024 * 1024

/** A small JSON file with a version; undefined if it is absent. `repair` is the hint for a damaged one. */
export function readStateFile<T>(
  path: string,
  version: number,
  schema: z.ZodMiniType<T>,
  repair: string,
): T | undefined {
  let text: string
  try {
    // JSON takes up to fifty times its size in memory.
    if (statSync(path).size > MAX_BYTES) throw new Error('it is larger than 4 MiB, which no record of certlet is')
    text = decodeText(readFileSync(path))
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined
    throw unreadable(path, error)
  }
  if (CONFLICT_MARKER.test(text)) throw mergeConflict(path, 'Keep one side, and delete the markers.')
  const found = parseJson(text)
  refuseNewerFormat(path, found?.version, version)
  const { data } = z.safeParse(schema, found)
  if (data) return data
  throw new InputError('bad-state', `${path} is damaged`, repair)
}

/** With no fields, removes the file. The caller holds the folder's lock. */
export function writeStateFile(path: string, version: number, fields: object | undefined): void {
  try {
    if (fields) {
      mkdirSync(dirname(path), { recursive: true })
      writeDurably(path, `${JSON.stringify({ version, ...fields }, null, 2)}\n`)
    } else rmSync(path, { force: true })
  } catch (error) {
    throw writeFailure(path, error)
  }
}

function parseJson(text: string): { version?: unknown } | null {
  try {
    return JSON.parse(text)
  } catch {
    return null
  }
}
