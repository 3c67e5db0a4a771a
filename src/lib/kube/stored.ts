import type { ZodMiniType } from 'zod/mini'
import { InputError } from '../errors.js'
import { parseJson } from '../parse-json.js'
import { at } from './json.js'

/** Reads JSON that certlet keeps in a cluster. `remedy` is the hint if it is damaged. */
export function readStored<T>(text: string, shape: ZodMiniType<T>, where: string, remedy: string, newest = 1): T {
  const stored = parseJson(text)
  if (stored === undefined) throw new InputError('bad-cluster-record', `${where} is not JSON`, remedy)
  const version = at(stored, 'version')
  if (typeof version === 'number' && version > newest) {
    const cause = `${where}: format version ${version} is newer than this certlet reads (${newest})`
    throw new InputError('newer-format', cause, 'Upgrade certlet to the release that wrote it.')
  }
  const parsed = shape.safeParse(stored)
  if (typeof version === 'number' && version >= 1 && parsed.success) return parsed.data
  throw new InputError('bad-cluster-record', `${where} is not as certlet wrote it`, remedy)
}
