// Decides which processes must restart for a change of their CAs. The API server and the kubelet reload their client CAs.
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import { addedBy, removedBy } from '../files/ca-differences.js'
import { isKeptFile } from '../files/signing-flags.js'
import { editsOfKind } from '../files/with-ca-edits.js'
import type { CaEdit, ComponentName, CopyEdit, NodePki } from '../model.js'

export const editsManifest = (edits: readonly CaEdit[]): boolean => editsOfKind(edits, 'manifest').length > 0

const isExtension = (edit: CopyEdit): boolean => sharesCa(addedBy(edit), edit.copy.certificates)

/** In no order, and a name may come twice. */
export function restartsForCas(pki: NodePki, edits: readonly CaEdit[]): ComponentName[] {
  const uses = editsOfKind(edits, 'copy').flatMap((edit) =>
    edit.copy.readBy.filter(({ flag }) => needsRestart(pki, edit, flag)),
  )
  const names = uses.map(({ component }) => component)
  return editsManifest(edits) ? [...names, 'kube-controller-manager'] : names
}

function needsRestart(pki: NodePki, edit: CopyEdit, flag: string): boolean {
  const gains = addedBy(edit).length > 0
  const loses = removedBy(edit).length > 0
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
  pki.csrSigning?.signers.some(({ certificatePath }) => isKeptFile(certificatePath)) ?? false
