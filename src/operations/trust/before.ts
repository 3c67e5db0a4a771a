// What certlet replaced in an object is kept on that object, so that `trust remove` works from any folder.
import type { ZodMiniType } from 'zod/mini'
import { InputError } from '../../errors.js'
import { at } from '../../kube/json.js'
import { annotate, type KubeObject } from '../../kube/object.js'

export const BEFORE = 'certlet/before'
const VERSION = 1

/** Reads JSON that certlet keeps in a cluster. `remedy` is the way out if it is damaged. */
export function readStored<T>(text: string, shape: ZodMiniType<T>, where: string, remedy: string, newest = VERSION): T {
  let stored: unknown
  try {
    stored = JSON.parse(text)
  } catch (cause) {
    throw new InputError('bad-cluster-record', `${where} is not JSON`, remedy, { cause })
  }
  const version = at(stored, 'version')
  if (typeof version === 'number' && version > newest) {
    const cause = `${where}: format version ${version} is newer than this certlet reads (${newest})`
    throw new InputError('newer-format', cause, 'Upgrade certlet to the release that wrote it.')
  }
  const parsed = shape.safeParse(stored)
  if (typeof version === 'number' && version >= 1 && parsed.success) return parsed.data
  throw new InputError('bad-cluster-record', `${where} is not as certlet wrote it`, remedy)
}

export function readBefore<T>({ metadata }: KubeObject, shape: ZodMiniType<T>): T | undefined {
  const text = metadata.annotations?.[BEFORE]
  if (text === undefined) return undefined
  const where = `the annotation ${BEFORE} of ${metadata.namespace}/${metadata.name}`
  return readStored(text, shape, where, 'Put the object back by hand, and remove that annotation.')
}

export function writeBefore({ metadata }: KubeObject, before: object | undefined): void {
  annotate(metadata, BEFORE, before && JSON.stringify({ version: VERSION, ...before }))
}
