// The cluster's record of CA changes: which control plane's copy counts, and writing it to all of them.
import type { NodeScript } from '../../../core/node/script.js'
import { InputError } from '../../../lib/errors.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { ControlPlane } from '../issue/authority.js'
import { caCertificatesOf } from '../lookup.js'
import type { CaName, NodePki } from '../model.js'
import { type CaChange, type CaRecord, type EarlierRoot, formatCaRecord, keptFolderOf } from './record.js'
import storeSource from './store.sh?raw'
import { signingSideOf, targetsOf, trusts } from './targets.js'

const WRITE: NodeScript = { entry: 'write_record', uses: ['lock'], sources: [storeSource] }
const MAX_RETIRED = 24
const MAX_EARLIER_ROOTS = 8

interface Holder {
  pki: NodePki
  /** Only a Node's own word says that this host is a control plane. */
  readonly isClaim?: boolean
}

/** The latest copy. The first member is one that the operator chose, and its CAs are the cluster's. */
export function caRecordOf(members: readonly Holder[]): CaRecord | undefined {
  const [chosen] = members
  if (!chosen) return undefined
  // The chosen one may have joined later, or come from a backup. So the others' copies count too.
  const records = members.flatMap(({ pki: { caRecord }, isClaim }) =>
    caRecord && (!isClaim || vouchesFor(chosen.pki, caRecord)) ? caRecord : [],
  )
  const [latest] = records.toSorted((one, other) => other.sequence - one.sequence)
  return latest && withChangesByHand(latest, chosen.pki)
}

/** A change must not overwrite a later copy that `caRecordOf` could not believe. */
export function refuseUnvouchedRecord(members: readonly (ControlPlane & Holder)[]): void {
  const sequence = caRecordOf(members)?.sequence ?? 0
  const ahead = members.find(({ pki }) => (pki.caRecord?.sequence ?? 0) > sequence)
  if (!ahead) return
  const { name } = ahead.node.spec
  throw new InputError(
    'unvouched-ca-record',
    `${name} records a later change of CAs, to a CA that the control plane you named does not trust`,
    `If ${name} is one of your control planes, name it too with --control-plane.`,
  )
}

const holds = (pki: NodePki, name: CaName, ca: Certificate): boolean =>
  caCertificatesOf(pki, name).some((held) => isSameCa(held, ca))

/** Whether the record would make no node trust a CA that this one does not. */
function vouchesFor(pki: NodePki, record: CaRecord): boolean {
  const isVouched = (name: CaName, ca: Certificate): boolean =>
    caCertificatesOf(pki, name).some((held) => held.der.equals(ca.der) || (isSameCa(held, ca) && ca.isSignedBy(held)))
  return targetsOf(record).every(({ name, signer, alsoTrusted }) =>
    [signer, ...alsoTrusted].every((ca) => isVouched(name, ca)),
  )
}

/** A CA may have been changed by hand since. A replaced one is forgotten, and an extended one keeps its later date. */
function withChangesByHand({ rotation, ...record }: CaRecord, pki: NodePki): CaRecord {
  const latest = (name: CaName, recorded: Certificate): Certificate =>
    caCertificatesOf(pki, name).find((held) => isSameCa(held, recorded) && held.notAfter > recorded.notAfter) ??
    recorded
  const changes = record.changes.flatMap((change) => {
    const side = signingSideOf(change)
    return holds(pki, change.name, change[side]) ? { ...change, [side]: latest(change.name, change[side]) } : []
  })
  const cas = (rotation?.cas ?? [])
    .filter(({ name, from, to }) => holds(pki, name, from) || holds(pki, name, to))
    .map((pair) => ({ ...pair, from: latest(pair.name, pair.from), to: latest(pair.name, pair.to) }))
  return rotation && cas.length > 0 ? { ...record, changes, rotation: { ...rotation, cas } } : { ...record, changes }
}

/** Sets `sequence` and the lists, and writes the record to every member. Their `pki` has it afterwards. */
export async function writeCaRecord(
  members: readonly (ControlPlane & Holder)[],
  next: Omit<CaRecord, 'sequence'>,
): Promise<CaRecord> {
  refuseUnvouchedRecord(members)
  const previous = caRecordOf(members)
  const sequence = (previous?.sequence ?? 0) + 1
  const earlierRoots = earlierRootsOf(next.changes, previous)
  const record = { ...next, sequence, retired: retiredBy({ ...next, sequence }, previous), earlierRoots }
  const content = formatCaRecord(record)
  for (const member of members) {
    await member.node.run(WRITE, { kept_folder: keptFolderOf(member.pki), content })
    member.pki = { ...member.pki, caRecord: record }
  }
  return record
}

/** A worker that was off may still hold any CA that an earlier record trusted. */
function retiredBy(next: CaRecord, previous: CaRecord | undefined): CaRecord['retired'] {
  const targets = targetsOf(next)
  const known = targetsOf(previous).flatMap(({ name, signer, alsoTrusted, dropped }) =>
    [signer, ...alsoTrusted, ...dropped].map((certificate) => ({ name, certificate })),
  )
  return known
    .filter(({ name, certificate }) => targets.some((target) => target.name === name && !trusts(target, certificate)))
    .slice(0, MAX_RETIRED)
}

/** `changes` has only the last change of a CA, and a pod may be older than several. */
export function earlierRootsOf(changes: readonly CaChange[], previous: CaRecord | undefined): EarlierRoot[] {
  const known = previous?.earlierRoots ?? []
  const added = changes.flatMap(({ name, kind, from, publishedAt }) => {
    if (name !== 'ca' || kind === 'aborted' || !publishedAt) return []
    const isKnown = known.some((root) => root.kind === kind && root.certificate.fingerprint === from.fingerprint)
    return isKnown ? [] : [{ kind, certificate: from, publishedAt }]
  })
  return [...known, ...added].slice(-MAX_EARLIER_ROOTS)
}
