// What every node should hold of each CA, according to the record.
import { rolesOf } from '../../../core/ca-rotation/stages.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaName } from '../model.js'
import type { CaChange, CaPair, CaRecord, ClusterRotation } from './record.js'

export interface CaTarget {
  name: CaName
  /** It issues the leaves. It is first in every bundle, and ca.key is its key, as kubeadm requires. */
  signer: Certificate
  alsoTrusted: Certificate[]
  /** Taken out of every copy, as is any other certificate for the signer's key. Unrelated CAs in a bundle stay. */
  dropped: Certificate[]
  /** What the API server sends after its leaf. */
  servedChain: Certificate[]
  /** Only for `ca`: the controller manager signs with this CA's kept files. Without it, its manifest is as before. */
  csrSigner?: Certificate
}

/** A CA that certlet has never changed has no target. */
export function targetsOf(record: CaRecord | undefined, now = new Date()): CaTarget[] {
  if (!record) return []
  const { rotation, changes, retired = [] } = record
  const rotating = rotation?.cas.map((pair) => targetInRotation(pair, rotation)) ?? []
  const settled = changes.filter(({ name }) => !rotating.some((target) => target.name === name)).map(targetAfter)
  return [...rotating, ...settled].map((target) => {
    const earlier = retired.filter(({ name }) => name === target.name).map(({ certificate }) => certificate)
    const dropped = new Map([...target.dropped, ...earlier].map((ca) => [ca.fingerprint, ca]))
    return {
      ...target,
      dropped: [...dropped.values()].filter((ca) => !trusts(target, ca)),
      servedChain: target.servedChain.filter(({ notAfter }) => notAfter > now),
    }
  })
}

export const targetFor = (targets: readonly CaTarget[], ca: CaName): CaTarget | undefined =>
  targets.find(({ name }) => name === ca)

/** Every CA that the signer stands for, with the signer itself. */
export const casOfTarget = ({ signer, alsoTrusted, dropped }: CaTarget): Certificate[] => [
  signer,
  ...alsoTrusted,
  ...dropped,
]

export const trusts = ({ signer, alsoTrusted }: CaTarget, ca: Certificate): boolean =>
  [signer, ...alsoTrusted].some((trusted) => isSameCa(trusted, ca))

/** Whether the target says what becomes of this certificate. */
export const concerns = (target: CaTarget, ca: Certificate): boolean =>
  casOfTarget(target).some((one) => isSameCa(one, ca))

/** What a copy of the CA should hold, given what it holds now. */
export function bundleFor(target: CaTarget, present: readonly Certificate[]): Certificate[] {
  return [target.signer, ...target.alsoTrusted, ...present.filter((ca) => !concerns(target, ca))]
}

function targetInRotation(pair: CaPair, rotation: ClusterRotation): CaTarget {
  const { signs, alsoTrusted } = rolesOf(rotation)
  const target = { ...signedBy(pair, signs), alsoTrusted: alsoTrusted ? [pair[alsoTrusted]] : [] }
  // Signing with the old CA keeps a stolen login from renewing itself into the new one.
  return pair.name === 'ca' && !rotation.clientsRefused ? { ...target, csrSigner: pair.from } : target
}

const targetAfter = (change: CaChange): CaTarget => signedBy(change, signingSideOf(change))

export const signingSideOf = ({ kind }: CaChange): 'from' | 'to' => (kind === 'aborted' ? 'from' : 'to')

function signedBy(pair: CaPair, side: 'from' | 'to'): CaTarget {
  const servedChain = side === 'from' ? pair.fromChain : pair.toChain
  return { name: pair.name, signer: pair[side], alsoTrusted: [], dropped: [pair.from, pair.to], servedChain }
}
