import type { OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { CertletError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isKubeletSelfSigned } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../trust/index.js'

/** Clients may verify this kubelet with the CA that signed it, and from here none of them can be seen. */
export function refuseOtherIssuer({ installed: { chain }, ca }: Facts, cas: OwnCas): void {
  const [leaf] = chain
  if (
    !leaf ||
    leaf.notAfter < new Date() ||
    isKubeletSelfSigned(leaf) ||
    isSignedByAny(chain, [...cas.bundle, ...ca.bundle])
  )
    return
  throw new CertletError(
    'clients-unknown',
    `this kubelet's certificate is from ${quoted(leaf.issuer)}, and clients may trust only that CA`,
    "Once they trust the service's CA as well (certlet trust apply), or if none verifies, pass --replace-ca.",
  )
}
