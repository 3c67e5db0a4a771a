// Decides which processes must restart for a change of their CAs. The API server and the kubelet reload their client CAs.
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'
import { keptFolderOf } from '../ca/record.js'
import type { CaEdit, ComponentName, CopyEdit, NodePki } from '../model.js'

export const copyEditsIn = (edits: readonly CaEdit[]): CopyEdit[] => edits.filter((edit) => edit.kind === 'copy')

export const editsManifest = (edits: readonly CaEdit[]): boolean => edits.some(({ kind }) => kind === 'manifest')

const missingFrom = (present: readonly Certificate[], wanted: readonly Certificate[]): Certificate[] =>
  wanted.filter(({ fingerprint }) => !present.some((one) => one.fingerprint === fingerprint))

const gainedBy = ({ copy, certificates }: CopyEdit): Certificate[] => missingFrom(copy.certificates, certificates)

export const lostBy = ({ copy, certificates }: CopyEdit): Certificate[] => missingFrom(certificates, copy.certificates)

const isExtension = (edit: CopyEdit): boolean =>
  gainedBy(edit).some(({ publicKey }) => edit.copy.certificates.some((one) => matchesKey(one, publicKey)))

/** In no order, and a name may come twice. */
export function restartsForCas(pki: NodePki, edits: readonly CaEdit[]): ComponentName[] {
  const uses = copyEditsIn(edits).flatMap((edit) =>
    edit.copy.readBy.filter(({ flag }) => needsRestart(pki, edit, flag)),
  )
  const names = uses.map(({ component }) => component)
  return editsManifest(edits) ? [...names, 'kube-controller-manager'] : names
}

function needsRestart(pki: NodePki, edit: CopyEdit, flag: string): boolean {
  const gains = gainedBy(edit).length > 0
  const loses = lostBy(edit).length > 0
  switch (flag) {
    case 'trusted-ca-file':
    case 'peer-trusted-ca-file':
      return gains || loses
    case 'etcd-cafile':
    case 'kubelet-certificate-authority':
      return gains
    // The controller manager publishes this file as it was at its start. The end of a rotation replaces its pod anyway.
    case 'root-ca-file':
      return gains || (loses && !signsWithKeptKey(pki))
    // A rotation restarts these processes later, with their new logins.
    case 'kubeconfig':
    case 'cluster-signing-cert-file':
      return isExtension(edit)
    default:
      return false
  }
}

const signsWithKeptKey = (pki: NodePki): boolean =>
  pki.csrSigning?.signers.some(({ certificatePath }) => certificatePath.startsWith(`${keptFolderOf(pki)}/`)) ?? false
