// A node's rows, judged also against the cluster's CAs: a node that missed a change of them looks well by itself.
import { printable, quoted } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import type { CaTarget } from '../ca/targets.js'
import { copyEditsFor } from '../files/ca-edits.js'
import { wrongCsrSigners } from '../files/signer-edit.js'
import { describeEnd } from '../inventory/life.js'
import { rowsOf } from '../inventory/rows.js'
import { leafOf } from '../lookup.js'
import type { CopyEdit, NodePki } from '../model.js'
import { isOfDroppedCa } from '../renew/misses-target.js'
import { isCrossCertificate, isOutdated, RETIRED_ISSUER } from './ca-state.js'
import type { StatusRow } from './report.js'

type Row = Omit<StatusRow, 'node'>

const ADMIN_CONF = '/etc/kubernetes/admin.conf'

export function nodeRows(node: string, pki: NodePki, targets: readonly CaTarget[], now: Date): StatusRow[] {
  const rows = [
    ...rowsOf(node, pki, now).flatMap((row) => judgeByTargets(row, pki, targets)),
    ...copyEditsFor(pki, targets).map((edit) => copyRow(edit, now)),
    ...csrSignerRows(pki, targets),
    ...missingAdminRows(pki),
  ]
  return rows.map((row) => ({ ...row, node }))
}

function judgeByTargets(row: Row, pki: NodePki, targets: readonly CaTarget[]): Row[] {
  const leaf = row.kind === 'leaf' ? pki.leaves.find(({ name }) => name === row.name) : undefined
  const target = targets.find(({ name }) => name === (leaf?.ca ?? row.name))
  if (!target || !row.certificate) return [row]
  // The row of its copy says what is wrong with an outdated CA.
  if (row.kind === 'ca') return isOutdated(row.certificate, target) ? [] : [row]
  return leaf && isOfDroppedCa(leaf, target) ? [{ ...row, ...RETIRED_ISSUER }] : [row]
}

/** For a file that is not kubeadm's. `known` are the node's own rows. */
export function judgeOtherFile(row: StatusRow, known: readonly StatusRow[], targets: readonly CaTarget[]): StatusRow[] {
  const { certificate, path } = row
  if (!certificate) return [row]
  if (isCrossCertificate(certificate, targets)) return []
  if (certificate.isCa && known.some((one) => one.cause === 'outdated-copy' && one.path === path)) return []
  const dropped = targets.flatMap((target) => target.dropped)
  return !certificate.isCa && isSignedByAny([certificate], dropped) ? [{ ...row, ...RETIRED_ISSUER }] : [row]
}

function copyRow({ name, copy, certificates: wanted }: CopyEdit, now: Date): Row {
  const row = { name: `${name}-copy`, kind: 'ca-copy', cause: 'outdated-copy', path: copy.path } as const
  const held = copy.certificates
  const earlier = held.find((ca) => wanted.some((one) => isSameCa(one, ca) && one.notAfter > ca.notAfter))
  if (earlier) {
    const hasExpired = earlier.notAfter < now
    const detail = `it has the CA from before its extension, which ${describeEnd(earlier.notAfter, now)}`
    return { ...row, certificate: earlier, inUse: earlier, status: hasExpired ? 'expired' : 'stale', detail }
  }
  return { ...row, certificate: held[0], inUse: undefined, status: 'stale', detail: differenceOf(held, wanted) }
}

function differenceOf(held: CopyEdit['certificates'], wanted: CopyEdit['certificates']): string {
  const lacking = wanted.find((ca) => !held.some((one) => isSameCa(one, ca)))
  if (lacking) return `it lacks the CA ${quoted(lacking.subject)}`
  const retired = held.find((ca) => !wanted.some((one) => isSameCa(one, ca)))
  return retired ? `it still has the CA ${quoted(retired.subject)}` : 'the CA that signs is not first in it'
}

/** `kubeadm upgrade` writes the manifest anew, and so undoes what a rotation has set in it. */
function csrSignerRows(pki: NodePki, targets: readonly CaTarget[]): Row[] {
  const [signer] = wrongCsrSigners(pki, targets)
  if (!signer) return []
  return [
    {
      name: 'csr-signer',
      kind: 'ca-copy',
      cause: 'csr-signer',
      path: pki.csrSigning?.manifest?.path ?? signer.certificatePath,
      certificate: signer.certificates[0],
      inUse: undefined,
      status: 'stale',
      detail: `the controller manager signs with ${printable(signer.certificatePath)}, which is wrong at this stage`,
    },
  ]
}

/** certlet and kubeadm both reach the API by it. One that holds a token is no leaf, but is among the copies. */
function missingAdminRows(pki: NodePki): Row[] {
  if (pki.components.length === 0 || leafOf(pki, 'admin.conf')) return []
  if (pki.caCopies.some(({ path }) => path === ADMIN_CONF)) return []
  const file = { name: 'admin.conf', kind: 'leaf', path: ADMIN_CONF, certificate: undefined, inUse: undefined } as const
  return [{ ...file, status: 'unreadable', cause: 'missing', detail: 'there is no such file' }]
}
