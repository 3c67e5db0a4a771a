// Nodes and the signer's Secret note how far each CA has come, so that an older checkout can see that it is behind.
import * as z from 'zod/mini'
import { CertletError } from '../../lib/errors.js'
import { annotate, type KubeObject } from '../../lib/kube/object.js'
import { readStored } from '../../lib/kube/stored.js'
import { isSameCa } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { Rotation, RotationStage } from './ca-rotation.js'

const VERSION = 1
const ANNOTATION = 'certlet.io/ca-history'

/** A rotation only ever moves down this list. Stages of one rank have the same files. */
const RANKS: Record<RotationStage | 'removed', number> = {
  publishing: 1,
  waiting: 1,
  reissuing: 2,
  overlap: 2,
  retiring: 3,
  republishing: 4,
  reverting: 5,
  withdrawing: 6,
  /** Taken out of the bundle with no rotation under way. */
  removed: 6,
}
type Mark = keyof typeof RANKS

/** By the fingerprint of the CA that the rotation leads to. */
const Progress = z.object({ stages: z.record(z.string(), z.enum(Object.keys(RANKS) as Mark[])) })

export interface Checkout {
  bundle: readonly Certificate[]
  rotation: Rotation | undefined
}

function read(text: string): Record<string, Mark> {
  if (text === '') return {}
  const remedy = "Delete it: certlet/ca-history beside a kubelet's pair, or the Secret's annotation."
  return readStored(text, Progress, 'the record of CA rotations', remedy, VERSION).stages
}

/** The CAs of the bundle of which the record knows a later stage than the checkout. */
function overtaken(stages: Record<string, Mark>, { bundle, rotation }: Checkout): Certificate[] {
  return bundle.filter(({ fingerprint }) => {
    const noted = stages[fingerprint]
    const own = rotation?.to.certificate.fingerprint === fingerprint ? rotation.stage : 'retiring'
    return noted !== undefined && RANKS[noted] > RANKS[own]
  })
}

export const isAheadOf = (text: string, checkout: Checkout): boolean => overtaken(read(text), checkout).length > 0

/** The record once this checkout has written its files. `leaving` are its own CAs that it takes away. */
export function progressAfter(text: string, checkout: Checkout, leaving: readonly Certificate[] = []): string {
  const { bundle, rotation } = checkout
  const stages = read(text)
  const before = JSON.stringify(stages)
  // Only an operator's flag gets a checkout this far while it is behind.
  for (const { fingerprint } of overtaken(stages, checkout)) delete stages[fingerprint]
  if (rotation) {
    const { fingerprint } = rotation.to.certificate
    const noted = stages[fingerprint]
    if (!noted || RANKS[noted] < RANKS[rotation.stage]) stages[fingerprint] = rotation.stage
  } else {
    for (const ca of leaving) if (!bundle.some((own) => isSameCa(own, ca))) stages[ca.fingerprint] = 'removed'
  }
  return JSON.stringify(stages) === before ? text : JSON.stringify({ version: VERSION, stages })
}

/** Notes the checkout's stage on the signer's Secret, and refuses if that has seen a later one. */
export function recordProgressOnSecret({ metadata }: KubeObject, checkout: Checkout): void {
  const text = metadata.annotations?.[ANNOTATION] ?? ''
  if (isAheadOf(text, checkout)) {
    throw new CertletError(
      'folder-behind',
      "the signer's Secret was written from a newer checkout, and this one would undo that",
      'Bring this checkout up to date (git pull). If the newer one is lost, first: certlet pki push --delete',
    )
  }
  annotate(metadata, ANNOTATION, progressAfter(text, checkout) || undefined)
}
