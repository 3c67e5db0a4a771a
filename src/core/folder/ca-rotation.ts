import { join } from 'node:path'
import * as z from 'zod/mini'
import { type Certificate, holdsCertificates, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

export const CA_ROTATION = `${STATE}/ca-rotation.json`
const VERSION = 1

const FORWARD_STAGES = ['publishing', 'waiting', 'reissuing', 'overlap', 'retiring'] as const
const ABORT_STAGES = ['republishing', 'reverting', 'withdrawing'] as const
export type RotationStage = (typeof FORWARD_STAGES | typeof ABORT_STAGES)[number]

/** How clients get from one CA to the other. On the last two paths the old CA is dropped at once. */
const PATHS = ['cross-signed', 'bundle-first', 'expired', 'compromised'] as const
export type RotationPath = (typeof PATHS)[number]

/** Where a CA's key was last seen. If it is `lost`, a node may hold the only copy. */
const KEY_LOCATIONS = ['folder', 'elsewhere', 'lost'] as const

export interface KnownCa {
  certificate: Certificate
  key: (typeof KEY_LOCATIONS)[number]
}

export interface Rotation {
  stage: RotationStage
  path: RotationPath
  /** ISO 8601. */
  began: string
  from: KnownCa
  to: KnownCa
  /** What is sent after a leaf of the old CA, and after one of the new. */
  fromChain: Certificate[]
  toChain: Certificate[]
  /** The CAs in the bundle that are not part of the rotation. */
  others: Certificate[]
}

export interface CaHistory {
  /** The CAs of past rotations. */
  earlier: KnownCa[]
  rotation?: Rotation | undefined
  /** How the last rotation ended. */
  ended?: 'finished' | 'aborted' | undefined
}

const pem = z.string().check(z.refine((text) => text === '' || holdsCertificates(text)))
const certificates = z.pipe(pem, z.transform(parseCertificates))
const certificate = z.pipe(
  z.string().check(z.refine(holdsCertificates)),
  z.transform((text) => parseCertificates(text)[0] as Certificate),
)
const knownCa = z.object({ certificate, key: z.enum(KEY_LOCATIONS) })
const schema = z.object({
  earlier: z.array(knownCa),
  rotation: z.optional(
    z.object({
      stage: z.enum([...FORWARD_STAGES, ...ABORT_STAGES]),
      path: z.enum(PATHS),
      began: z.iso.datetime({ offset: true }),
      from: knownCa,
      to: knownCa,
      fromChain: certificates,
      toChain: certificates,
      others: certificates,
    }),
  ),
  ended: z.optional(z.enum(['finished', 'aborted'])),
})

export const isAborting = ({ stage }: Rotation): boolean => ABORT_STAGES.some((back) => back === stage)
export const hasOverlap = ({ path }: Rotation): boolean => path === 'cross-signed' || path === 'bundle-first'

/** Every CA that has taken part in a rotation, each as it was last recorded. */
export function knownCas({ earlier, rotation }: CaHistory): KnownCa[] {
  const all = rotation ? [...earlier, rotation.from, rotation.to] : earlier
  return [...new Map(all.map((ca) => [ca.certificate.fingerprint, ca])).values()]
}

export function readCaHistory(dir: string): CaHistory {
  const repair = 'Restore it from git or from a backup.'
  const { earlier = [], rotation, ended } = readStateFile(join(dir, CA_ROTATION), VERSION, schema, repair) ?? {}
  return { earlier, rotation, ended }
}

/** The caller holds the folder's lock. */
export function writeCaHistory(dir: string, { earlier, rotation, ended }: CaHistory): void {
  const stored = ({ certificate, key }: KnownCa): object => ({ certificate: certificate.pem, key })
  const document = {
    rotation: rotation && {
      ...rotation,
      from: stored(rotation.from),
      to: stored(rotation.to),
      fromChain: toPem(rotation.fromChain),
      toChain: toPem(rotation.toChain),
      others: toPem(rotation.others),
    },
    ended,
    earlier: earlier.map(stored),
  }
  writeStateFile(join(dir, CA_ROTATION), VERSION, document)
}
