import { toPem } from '../../lib/x509/certificate.js'
import type { Leaf } from './model.js'

/** The arguments of `use_login` in templates/node/login.sh, to log in with a leaf. */
export function loginArguments({ storage, chain }: Pick<Leaf, 'storage' | 'chain'>): [string, string, string] {
  if (storage.kind === 'files') return ['files', storage.certificatePath, storage.keyPath]
  return ['embedded', storage.kubeconfig, toPem(chain)]
}
