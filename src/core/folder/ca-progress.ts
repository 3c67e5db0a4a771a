// Nodes and the signer's Secret record the stage of each CA rotation, so that an older checkout sees that it is behind.
import * as z from 'zod/mini'
import { annotate, type KubeObject } from '../../lib/kube/object.js'
import { readStored } from '../../lib/kube/stored.js'
import { isSameCa } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { RotationStage } from '../ca-rotation/stages.js'
import type { Rotation } from './ca-rotation.js'
import { folderBehind } from './folder-behind.js'

const VERSION = 1
const ANNOTATION = 'certlet.io/ca-history'

/** A rotation only moves down this list. Stages of equal rank have the same files. */
const RANKS: Record<RotationStage | 'removed', number> = {
  publishing: 1,
  waiting: 1,
  reissuing: 2,
  overlap: 2,
  retiring: 3,
  republishing: 4,
  reverting: 5,
  withdrawing: 6,
  /** Removed from the bundle outside a rotation. */
  removed: 6,
}
type RecordedStage = keyof typeof RANKS

/** Keyed by the fingerprint of the rotation's new CA. */
const Progress = z.object({ stages: z.record(z.string(), z.enum(Object.keys(RANKS) as RecordedStage[])) })

export interface Checkout {
  bundle: readonly Certificate[]
  rotation: Rotation | undefined
}

function read(text: string): Record<string, RecordedStage> {
  if (text === '') return {}
  const remedy = "Delete it: certlet/ca-history beside a kubelet's pair, or the Secret's annotation."
  return readStored(text, Progress, 'the record of CA rotations', remedy, VERSION).stages
}

/** The CAs in the bundle for which the record has a later stage than the checkout. */
function overtaken(stages: Record<string, RecordedStage>, { bundle, rotation }: Checkout): Certificate[] {
  return bundle.filter(({ fingerprint }) => {
    const recorded = stages[fingerprint]
    const own = rotation?.to.certificate.fingerprint === fingerprint ? rotation.stage : 'retiring'
    return recorded !== undefined && RANKS[recorded] > RANKS[own]
  })
}

export const isAheadOf = (text: string, checkout: Checkout): boolean => overtaken(read(text), checkout).length > 0

/** The record after this checkout has written its files. `leaving` are the CAs of its own that it removes. */
export function progressAfter(text: string, checkout: Checkout, leaving: readonly Certificate[] = []): string {
  const { bundle, rotation } = checkout
  const stages = read(text)
  const before = JSON.stringify(stages)
  // A checkout that is behind gets here only if the operator overrode the check.
  for (const { fingerprint } of overtaken(stages, checkout)) delete stages[fingerprint]
  if (rotation) {
    const { fingerprint } = rotation.to.certificate
    const recorded = stages[fingerprint]
    if (!recorded || RANKS[recorded] < RANKS[rotation.stage]) stages[fingerprint] = rotation.stage
  } else {
    for (const ca of leaving) if (!bundle.some((own) => isSameCa(own, ca))) stages[ca.fingerprint] = 'removed'
  }
  return JSON.stringify(stages) === before ? text : JSON.stringify({ version: VERSION, stages })
}

/** Records the checkout's stage on the signer's Secret. Refuses if the Secret has a later one. */
export function recordProgressOnSecret({ metadata }: KubeObject, checkout: Checkout): void {
  const text = metadata.annotations?.[ANNOTATION] ?? ''
  if (isAheadOf(text, checkout)) {
    throw folderBehind(
      "the signer's Secret was written from a newer checkout, and this one would undo that",
      'If the newer one is lost, first: certlet pki push --delete',
    )
  }
  annotate(metadata, ANNOTATION, progressAfter(text, checkout) || undefined)
}
