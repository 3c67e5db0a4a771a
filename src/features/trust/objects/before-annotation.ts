// An annotation on each edited object records what certlet replaced, so that `trust remove` works from any folder.
import type { ZodMiniType } from 'zod/mini'
import { annotate, type KubeObject } from '../../../lib/kube/object.js'
import { readStored } from '../../../lib/kube/stored.js'

export const BEFORE_ANNOTATION = 'certlet/before'
const VERSION = 1

export function readBefore<T>({ metadata }: KubeObject, shape: ZodMiniType<T>): T | undefined {
  const text = metadata.annotations?.[BEFORE_ANNOTATION]
  if (text === undefined) return undefined
  const where = `the annotation ${BEFORE_ANNOTATION} of ${metadata.namespace}/${metadata.name}`
  return readStored(text, shape, where, 'Put the object back by hand, and remove that annotation.', VERSION)
}

export function writeBefore({ metadata }: KubeObject, before: object | undefined): void {
  annotate(metadata, BEFORE_ANNOTATION, before && JSON.stringify({ version: VERSION, ...before }))
}
