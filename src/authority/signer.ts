import { readSigningCa } from '../cluster/ca-store.js'
import type { ClusterFolder } from '../cluster/folder.js'
import type { Certificate } from '../x509/certificate.js'
import type { Authority } from './authority.js'
import { localAuthority } from './local.js'

/** Who signs for a cluster folder. */
export interface Signer {
  authority: Authority
  certificate: Certificate
  /** For control planes. */
  keyPem: string
}

/** Fails, with nothing changed, if the folder cannot sign now. */
export async function openSigner(folder: ClusterFolder, keyFile: string | undefined): Promise<Signer> {
  const ca = readSigningCa(folder.dir, keyFile)
  return { authority: localAuthority(ca), certificate: ca.certificate, keyPem: ca.keyPem }
}
