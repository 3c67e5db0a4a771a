// Decides what must change in a node's files so that it holds the CAs that the targets ask for.
import { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey, toPem } from '../../../lib/x509/certificate.js'
import { keptKeyPath } from '../ca/record.js'
import { bundleFor, type CaTarget, concerns, trusts } from '../ca/targets.js'
import { caCertificatesOf } from '../lookup.js'
import type { CaCopy, CaEdit, CaName, CopyEdit, KeyEdit, NodePki } from '../model.js'
import { manifestEditsFor } from './signer-edit.js'

/** Empty if the node is there already. Throws if it cannot be brought there. */
export function caEditsFor(pki: NodePki, targets: readonly CaTarget[]): CaEdit[] {
  const edits = [...copyEditsFor(pki, targets), ...keyEditsFor(pki, targets), ...manifestEditsFor(pki, targets)]
  for (const target of targets.filter(({ name }) => edits.some((edit) => edit.name === name))) {
    refuseUnreadableCopy(pki, target.name)
    if (replacesCa(pki, target)) refuseSharedCa(pki, target.name)
  }
  return edits
}

/** Throws what `caEditsFor` would throw during a rotation of this CA. */
export function refuseUneditable(pki: NodePki, name: CaName, ca: Certificate): void {
  refuseUnreadableCopy(pki, name)
  refuseSharedCa(pki, name)
  manifestEditsFor(pki, [{ name, signer: ca, alsoTrusted: [], dropped: [], servedChain: [], csrSigner: ca }])
}

function replacesCa(pki: NodePki, target: CaTarget): boolean {
  const [own] = caCertificatesOf(pki, target.name)
  return target.alsoTrusted.length > 0 || (own !== undefined && !trusts(target, own))
}

/** The copies that are out of date. One that holds none of the targets' CAs is someone else's, and stays. */
export function copyEditsFor({ caCopies }: NodePki, targets: readonly CaTarget[]): CopyEdit[] {
  return caCopies.flatMap((copy) => copyEditFor(copy, targets) ?? [])
}

function copyEditFor(copy: CaCopy, targets: readonly CaTarget[]): CopyEdit | undefined {
  const places = copy.certificates.map((ca, index) => {
    const target = targets.find((one) => concerns(one, ca))
    if (!target) return [ca]
    const isFirst = copy.certificates.findIndex((one) => concerns(target, one)) === index
    return isFirst ? bundleFor(target, []) : []
  })
  const certificates = places.flat()
  if (toPem(certificates) === toPem(copy.certificates)) return undefined
  const changed = copy.certificates.filter((ca, index) => toPem(places[index] ?? []) !== ca.pem)
  const name = targets.find((target) => changed.some((ca) => concerns(target, ca)))?.name ?? copy.name
  return { kind: 'copy', name, copy, certificates, places }
}

/** kubeadm signs with the first certificate in ca.crt and the key in ca.key. */
function keyEditsFor(pki: NodePki, targets: readonly CaTarget[]): KeyEdit[] {
  return targets.flatMap(({ name, signer, alsoTrusted, dropped }) =>
    pki.caKeys.flatMap(({ path, publicKey }): KeyEdit[] => {
      const hasKey = (ca: Certificate): boolean => matchesKey(ca, publicKey)
      if (hasKey(signer) || ![...alsoTrusted, ...dropped].some(hasKey)) return []
      return [
        { kind: 'key', name, path, from: keptKeyPath(pki, signer), signer, stillNeeded: alsoTrusted.find(hasKey) },
      ]
    }),
  )
}

/** A damaged leftover that nothing reads, such as an old bootstrap-kubelet.conf, is no obstacle. */
function refuseUnreadableCopy({ caCopies, leaves }: NodePki, name: CaName): void {
  const isInUse = ({ path, readBy }: CaCopy): boolean => readBy.length > 0 || leaves.some((leaf) => leaf.path === path)
  const problem = caCopies.find((copy) => copy.name === name && copy.problem && isInUse(copy))?.problem
  if (!problem) return
  const hint = 'Restore it from a backup, or copy it from another node. Then run this again.'
  throw new CertletError('unreadable-ca', problem, hint)
}

/** The other CA's leaves would not be reissued, and would lose their trust when the rotation ends. */
function refuseSharedCa(pki: NodePki, name: CaName): void {
  const [own] = caCertificatesOf(pki, name)
  const other = own && pki.cas.find((ca) => ca.name !== name && isSameCa(ca.certificates[0], own))
  if (!other) return
  throw new CertletError(
    'shared-ca',
    `one CA serves as both ${name} and ${other.name} (${printable(other.path)}), so neither can be replaced alone`,
    'Give each a CA of its own, as kubeadm does. To keep the CA and move its end date, run: certlet cluster ca extend',
  )
}
