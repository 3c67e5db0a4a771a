import { readFileSync } from 'node:fs'
import * as z from 'zod/mini'
import { codeOf, InputError } from '../errors.js'
import { decodeText } from '../text.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './format.js'

/** A small JSON file with a version; undefined if it is absent. `repair` is the hint for a damaged one. */
export function readStateFile<T>(
  path: string,
  version: number,
  schema: z.ZodMiniType<T>,
  repair: string,
): T | undefined {
  let text: string
  try {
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

function parseJson(text: string): { version?: unknown } | null {
  try {
    return JSON.parse(text)
  } catch {
    return null
  }
}
