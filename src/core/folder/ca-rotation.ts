import { join } from 'node:path'
import * as z from 'zod/mini'
import { type Certificate, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { STATE } from './storage/append-log.js'
import { writeDurably } from './storage/durable.js'
import { readStateFile } from './storage/state-file.js'

export const CA_ROTATION = `${STATE}/ca-rotation.json`
const VERSION = 1

const FORWARD = ['publishing', 'waiting', 'reissuing', 'overlap', 'retiring'] as const
const BACK = ['republishing', 'reverting', 'withdrawing'] as const
export type RotationStage = (typeof FORWARD | typeof BACK)[number]

/** How clients get from one CA to the other. On the last two paths the old CA is dropped at once. */
const PATHS = ['cross-signed', 'bundle-first', 'expired', 'compromised'] as const
export type RotationPath = (typeof PATHS)[number]

/** Where a CA's key was last seen. A node's copy of a `lost` one may be the only one. */
const KEY_PLACES = ['folder', 'elsewhere', 'lost'] as const

export interface KnownCa {
  certificate: Certificate
  key: (typeof KEY_PLACES)[number]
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
  /** CAs in the bundle that take no part. */
  others: Certificate[]
}

export interface CaHistory {
  /** The CAs of rotations that are over. */
  earlier: KnownCa[]
  rotation?: Rotation | undefined
  /** How the last rotation ended. */
  ended?: 'finished' | 'aborted' | undefined
}

function parseIfWhole(pem: string): Certificate[] | undefined {
  try {
    return parseCertificates(pem)
  } catch {
    return undefined
  }
}

const whole = z.string().check(z.refine((pem) => parseIfWhole(pem) !== undefined))
const certificates = z.pipe(whole, z.transform(parseCertificates))
const certificate = z.pipe(
  z.pipe(
    certificates,
    z.transform((list): Certificate | undefined => list[0]),
  ),
  z.custom<Certificate>((first) => first !== undefined),
)
const knownCa = z.object({ certificate, key: z.enum(KEY_PLACES) })
const schema = z.object({
  version: z.literal(VERSION),
  earlier: z.array(knownCa),
  rotation: z.optional(
    z.object({
      stage: z.enum([...FORWARD, ...BACK]),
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

export const isAborting = ({ stage }: Rotation): boolean => BACK.some((back) => back === stage)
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
    version: VERSION,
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
  writeDurably(join(dir, CA_ROTATION), `${JSON.stringify(document, null, 2)}\n`)
}
