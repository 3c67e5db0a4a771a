// The commands that extend a CA, or that continue a change of CAs.

import { DAY, SECOND } from '../../../lib/duration.js'
import { isSelfIssued } from '../../../lib/x509/ca-identity.js'
import type { Member } from '../access/member.js'
import { CA_NAMES, type CaChange } from '../ca/record.js'
import { clusterRotationStatus } from '../ca/status.js'
import { CA_WORDS } from '../ca/words.js'
import { type CaState, unfinishedExtensionsOf } from './ca-state.js'
import type { RemedyContext, StatusRow } from './report.js'

export function caRemedyContextOf(members: readonly Member[], cas: CaState) {
  return {
    caRotation: cas.record?.rotation,
    unfinishedExtensions: unfinishedExtensionsOf(cas),
    extendableCas: extendableCasOf(members, cas),
  }
}

/** The fingerprints of the self-signed CAs whose key a control plane has. In a rotation it has both CAs' keys. */
function extendableCasOf(members: readonly Member[], { record }: CaState): string[] {
  const signers = members.flatMap(({ pki }) =>
    pki.cas.flatMap(({ key, certificates }) => (key?.matches ? certificates[0] : [])),
  )
  const rotating = record?.rotation?.cas.flatMap(({ from, to }) => [from, to]) ?? []
  return [...signers, ...rotating].filter(isSelfIssued).map(({ fingerprint }) => fingerprint)
}

function extendCommand(names: readonly string[], { accessFlags }: RemedyContext, lifetimeFlag = ''): string {
  const chosen = CA_NAMES.filter((name) => names.includes(name))
  const flags = chosen.length === CA_NAMES.length ? [] : chosen.map((name) => ` --ca ${CA_WORDS[name]}`)
  return `certlet cluster ca extend${flags.join('')}${lifetimeFlag}${accessFlags}`
}

/** Only a run with the same lifetime continues an extension. */
function lifetimeFlagOf({ lifetimeMs }: CaChange): string {
  if (lifetimeMs === undefined) return ''
  return ` --lifetime ${lifetimeMs % DAY === 0 ? `${lifetimeMs / DAY}d` : `${lifetimeMs / SECOND}s`}`
}

/** What continues the change that is under way, if one is. */
export function continueCommand(context: RemedyContext): string | undefined {
  const { caRotation, unfinishedExtensions = [] } = context
  if (caRotation) return clusterRotationStatus(caRotation, context.accessFlags).next
  const [first] = unfinishedExtensions
  if (!first) return undefined
  const names = unfinishedExtensions.filter((one) => one.lifetimeMs === first.lifetimeMs).map(({ name }) => name)
  return extendCommand(names, context, lifetimeFlagOf(first))
}

/** Gives the remedy for a CA that is ending, and for the leaves that no renewal helps until it has been extended. */
export function endingCaRemedies(rows: readonly StatusRow[], context: RemedyContext) {
  const ending = rows.filter(
    ({ kind, status, certificate }) =>
      kind === 'ca' &&
      (status === 'expired' || status === 'expiring') &&
      context.extendableCas?.includes(certificate?.fingerprint ?? ''),
  )
  const hasExpired = ending.some(({ status }) => status === 'expired')
  const names = ending.map(({ name }) => name)
  const underWay = hasExpired && context.caRotation ? undefined : continueCommand(context)
  const remedy = underWay ?? extendCommand(names, context)
  return (row: StatusRow): string | undefined => (ending.some((ca) => endsWith(row, ca)) ? remedy : undefined)
}

function endsWith(row: StatusRow, ca: StatusRow): boolean {
  const { kind, status, certificate } = row
  if (kind === 'ca') return row === ca
  if (ca.status === 'expired' && status === 'not-serving') return true
  if (kind !== 'leaf' || !certificate || certificate.issuer !== ca.certificate?.subject) return false
  return ca.status === 'expired' || (status === 'expiring' && certificate.notAfter >= ca.certificate.notAfter)
}
