// Which CAs get a new end date, and the record that says so.
import { InputError } from '../../../lib/errors.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaChange, type CaName, type CaRecord, targetsOf } from '../../cluster-certs/index.js'
import type { NamedCa } from '../choose.js'

interface Extension extends NamedCa {
  extended: Certificate
}

/** A repeated command restarts nothing for a gain of less than this share of the lifetime. */
const LEAST_GAIN = 0.01

export const isUnfinished = ({ kind, isComplete }: CaChange): boolean => kind === 'extended' && !isComplete

export const lastChangeOf = (record: CaRecord | undefined, name: CaName): CaChange | undefined =>
  record?.changes.find((change) => change.name === name)

/** Control planes may differ, as after a restored backup. The copy that ends first is the one that counts. */
export function earliestOf(ca: NamedCa, held: readonly Certificate[]): NamedCa {
  const copies = [ca.certificate, ...held.filter((each) => isSameCa(each, ca.certificate))]
  return { ...ca, certificate: copies.reduce((one, other) => (other.notAfter < one.notAfter ? other : one)) }
}

/** The extension in the record, if a control plane lacks it. */
function recordedFor({ name, certificate }: NamedCa, record: CaRecord | undefined): CaChange | undefined {
  const last = lastChangeOf(record, name)
  const isLater = last && isSameCa(last.to, certificate) && last.to.notAfter > certificate.notAfter
  return isLater && last.kind === 'extended' ? last : undefined
}

/** A control plane that is back on the earlier certificate may have published it, so that extension begins again. */
export function withReopened(record: CaRecord | undefined, chosen: readonly NamedCa[]): CaRecord | undefined {
  if (!record || record.rotation) return record
  const reopen = (change: CaChange): CaChange => {
    const behind = chosen.find((ca) => recordedFor(ca, record) === change)
    if (!behind || !change.publishedAt) return change
    const { publishedAt: _, ...unpublished } = change
    return { ...unpublished, from: behind.certificate, isComplete: false }
  }
  return { ...record, changes: record.changes.map(reopen) }
}

/** The certificates to sign anew. `chosen` are as the control planes have them. */
export function casToExtend(
  chosen: readonly NamedCa[],
  record: CaRecord | undefined,
  lifetimeMs: number,
  now = new Date(),
): NamedCa[] {
  if (record?.rotation) return expiredInRotation(chosen, record, now)
  return chosen.filter((ca) => {
    const { notAfter } = recordedFor(ca, record)?.to ?? ca.certificate
    const gainMs = now.getTime() + lifetimeMs - notAfter.getTime()
    const last = lastChangeOf(record, ca.name)
    const isRepeat = last?.kind === 'extended' && last.lifetimeMs === lifetimeMs && notAfter > now
    if (isRepeat && !last.publishedAt) return false
    return gainMs > (isRepeat ? lifetimeMs * LEAST_GAIN : 0)
  })
}

/** A rotation can neither go on nor back with an expired CA, so that one case is allowed. */
function expiredInRotation(chosen: readonly NamedCa[], record: CaRecord, now: Date): NamedCa[] {
  const targets = targetsOf(record, now)
  const inUse = chosen.flatMap((ca) => {
    const target = targets.find(({ name }) => name === ca.name)
    return target ? [target.signer, ...target.alsoTrusted].map((certificate) => ({ ...ca, certificate })) : [ca]
  })
  const expired = inUse.filter(({ certificate }) => certificate.notAfter <= now)
  if (expired.length > 0 || record.changes.some(isUnfinished)) return expired
  throw new InputError(
    'rotation-under-way',
    "a rotation of the cluster's CAs is under way",
    'End it first, with certlet cluster ca rotate --finish or --abort. certlet cluster status shows its stage.',
  )
}

/** The record with this extension under way. */
export function withExtension(
  record: CaRecord | undefined,
  { name, certificate, extended }: Extension,
  lifetimeMs: number,
  now = new Date(),
): CaRecord {
  const last = lastChangeOf(record, name)
  // Pods never got an extension that was not published, so their deadline is still the one before it.
  const isStillHeld = last?.kind === 'extended' && !last.publishedAt && isSameCa(last.from, certificate)
  // A cross-certificate names the CA's subject and key, which stay.
  const chain = targetsOf(record, now).find((target) => target.name === name)?.servedChain ?? []
  const pair = { name, from: isStillHeld ? last.from : certificate, to: extended, fromChain: chain, toChain: chain }
  const others = record?.changes.filter((change) => change !== last) ?? []
  const changes = [...others, { ...pair, kind: 'extended', lifetimeMs, isComplete: false } as const]
  if (!record?.rotation) return { sequence: 0, ...record, changes }
  const renewed = (ca: Certificate): Certificate => (isSameCa(ca, extended) ? extended : ca)
  const cas = record.rotation.cas.map((each) => ({ ...each, from: renewed(each.from), to: renewed(each.to) }))
  return { ...record, changes, rotation: { ...record.rotation, cas } }
}

/** The record once the API's copies have every extension. `isComplete` says that every node has, too. */
export function withPublished(record: CaRecord, isComplete: boolean, now = new Date()): CaRecord {
  const changes = record.changes.map((change) =>
    isUnfinished(change) ? { ...change, publishedAt: change.publishedAt ?? now.toISOString(), isComplete } : change,
  )
  return { ...record, changes }
}
