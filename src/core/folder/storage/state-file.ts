import { readFileSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import * as z from 'zod/mini'
import { codeOf, InputError } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { decodeLeniently } from '../../../lib/text.js'
import { makeFolder, removeIfPresent, writeDurably } from './durable.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './read-errors.js'

const MAX_BYTES = 4 * 1024 * 1024
const versioned = z.object({ version: z.int().check(z.positive()) })

/**
 * Reads a small JSON file of a version from 1 to `version`. Undefined if it is absent. `repair` is the hint for a
 * damaged file.
 */
export function readStateFile<T>(
  path: string,
  version: number,
  schema: z.ZodMiniType<T>,
  repair: string,
): T | undefined {
  let text: string
  try {
    // JSON takes up to fifty times its size in memory.
    if (statSync(path).size > MAX_BYTES) throw new Error('it is larger than 4 MiB, so certlet did not write it')
    text = decodeLeniently(readFileSync(path))
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined
    throw unreadable(path, error)
  }
  if (CONFLICT_MARKER.test(text)) throw mergeConflict(path, 'Keep one side, and delete the markers.')
  const json = parseJson(text)
  const found = versioned.safeParse(json).data?.version
  refuseNewerFormat(path, found, version)
  const { data } = z.safeParse(schema, json)
  if (found && data) return data
  throw new InputError('bad-state', `${path} is damaged`, repair)
}

/** Removes the file if `fields` is undefined. The caller holds the folder's lock. */
export function writeStateFile(path: string, version: number, fields: object | undefined, mode?: number): void {
  if (fields) {
    makeFolder(dirname(path))
    writeDurably(path, `${JSON.stringify({ version, ...fields }, null, 2)}\n`, mode)
  } else removeIfPresent(path)
}
