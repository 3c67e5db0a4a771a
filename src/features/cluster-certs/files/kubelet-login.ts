// Where a kubelet keeps its login: a dated file with the certificate and the key, and a link to the one in use.
import { posix } from 'node:path'
import { DEFAULT_CERT_DIR } from '../../../core/node/kubelet.js'
import { CertletError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import type { Leaf, NodePki, Storage } from '../model.js'

export const LOGIN_LINK = 'kubelet-client-current.pem'

/** The link through which the kubelet will read a new login. Undefined for a pair in files of another name. */
export function rotatedLoginPath({ facts }: NodePki, { name, storage }: Leaf): string | undefined {
  if (name !== 'kubelet.conf') return undefined
  if (storage.kind === 'files') {
    const isRotated = storage.certificatePath === storage.keyPath && posix.basename(storage.keyPath) === LOGIN_LINK
    return isRotated ? storage.keyPath : undefined
  }
  const folder = facts.kubelet.certDir ?? DEFAULT_CERT_DIR
  // The path goes into the kubeconfig as it is, whatever quotes are around it.
  if (/^\/[\w./-]*$/.test(folder)) return posix.join(folder, LOGIN_LINK)
  throw new CertletError(
    'kubeconfig-not-editable',
    `the kubelet's --cert-dir, ${quoted(folder)}, cannot be written into its kubeconfig`,
    'Give --cert-dir an absolute path of letters, digits, dots, dashes and underscores.',
  )
}

export function datedLoginPath(link: string, now: Date): string {
  const stamp = now.toISOString().slice(0, 19).replace(/[T:]/g, '-')
  return posix.join(posix.dirname(link), `kubelet-client-${stamp}.pem`)
}

/** Where a leaf's pair is once it has been replaced. */
export function storageAfter(pki: NodePki, leaf: Leaf): Storage {
  const link = rotatedLoginPath(pki, leaf)
  return link ? { kind: 'files', certificatePath: link, keyPath: link } : leaf.storage
}
