import { join } from 'node:path'
import * as z from 'zod/mini'
import { certificate, certificates } from '../../lib/x509/codecs.js'
import { ROTATION_PATHS, ROTATION_STAGES } from '../ca-rotation/stages.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

export const CA_ROTATION = `${STATE}/ca-rotation.json`
const VERSION = 1

/** `key` is where the CA's key was last seen. If it is `lost`, a node may hold the only copy. */
const knownCa = z.object({ certificate, key: z.enum(['folder', 'elsewhere', 'lost']) })
export type KnownCa = z.infer<typeof knownCa>

const rotation = z.object({
  stage: z.enum(ROTATION_STAGES),
  path: z.enum(ROTATION_PATHS),
  began: z.iso.datetime({ offset: true }),
  from: knownCa,
  to: knownCa,
  /** What is sent after a leaf of the old CA, and after one of the new. */
  fromChain: certificates,
  toChain: certificates,
  /** The CAs in the bundle that are not part of the rotation. */
  others: certificates,
})
export type Rotation = z.infer<typeof rotation>

const schema = z.object({
  rotation: z.optional(rotation),
  /** How the last rotation ended. */
  ended: z.optional(z.enum(['finished', 'aborted'])),
  /** The CAs of past rotations. */
  earlier: z.array(knownCa),
})
export type CaHistory = z.infer<typeof schema>

/** Every CA that has taken part in a rotation, each as it was last recorded. */
export function knownCas({ earlier, rotation }: CaHistory): KnownCa[] {
  const all = rotation ? [...earlier, rotation.from, rotation.to] : earlier
  return [...new Map(all.map((ca) => [ca.certificate.fingerprint, ca])).values()]
}

export function readCaHistory(dir: string): CaHistory {
  const repair = 'Restore it from git or from a backup.'
  return readStateFile(join(dir, CA_ROTATION), VERSION, schema, repair) ?? { earlier: [] }
}

/** The caller holds the folder's lock. */
export function writeCaHistory(dir: string, history: CaHistory): void {
  writeStateFile(join(dir, CA_ROTATION), VERSION, z.encode(schema, history))
}
