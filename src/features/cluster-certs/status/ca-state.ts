// What the record of CA changes means for a status.
import { isSameCa, isSelfIssued } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { Member } from '../access/member.js'
import type { CaChange, CaRecord } from '../ca/record.js'
import { caRecordOf } from '../ca/store.js'
import { type CaTarget, casOfTarget, concerns, targetsOf } from '../ca/targets.js'
import { clusterCasOf } from '../lookup.js'

export interface CaState {
  record: CaRecord | undefined
  targets: CaTarget[]
  /** The kubernetes CA's, if certlet has ever changed it. */
  target: CaTarget | undefined
  /** The kubernetes CAs, past and present. They tell this cluster's files from another's, and grant nothing. */
  known: Certificate[]
}

export const RETIRED_ISSUER = {
  status: 'untrusted',
  cause: 'retired-issuer',
  detail: 'a CA that the cluster no longer trusts signed it',
} as const

export function caStateOf(members: readonly Member[]): CaState {
  const record = caRecordOf(members)
  const targets = targetsOf(record)
  const target = targets.find(({ name }) => name === 'ca')
  return { record, targets, target, known: [...clusterCasOf(members), ...(target ? casOfTarget(target) : [])] }
}

export const unfinishedExtensionsOf = ({ record }: CaState): CaChange[] =>
  record?.changes.filter(({ kind, publishedAt }) => kind === 'extended' && !publishedAt) ?? []

/** One of the cluster's CAs, signed by the one before it. It ends with that one, and nothing renews it. */
export const isCrossCertificate = (certificate: Certificate, targets: readonly CaTarget[]): boolean =>
  certificate.isCa && !isSelfIssued(certificate) && targets.some((target) => concerns(target, certificate))

/** It was retired, or has been extended since. */
export const isOutdated = (ca: Certificate, target: CaTarget): boolean =>
  target.dropped.some((dropped) => isSameCa(dropped, ca)) ||
  [target.signer, ...target.alsoTrusted].some((trusted) => isSameCa(trusted, ca) && trusted.notAfter > ca.notAfter)

/** For a client's bundle: the outdated CA that it relies on. An old one beside the present one does no harm. */
export function outdatedCaOf(bundle: readonly Certificate[], target: CaTarget | undefined): Certificate | undefined {
  if (!target) return undefined
  const own = bundle.filter((ca) => concerns(target, ca))
  return own.every((ca) => isOutdated(ca, target)) ? own[0] : undefined
}
