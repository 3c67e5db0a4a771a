import { CertletError } from '../errors.js'
import type { OwnCas } from '../node/ca-files.js'
import type { Facts } from '../node/facts.js'
import { isSignedByAny } from '../operations/trust/cluster-ca.js'
import { quoted } from '../text.js'
import { isKubeletsOwn } from '../x509/lineage.js'

/** Clients may verify this kubelet with the CA that signed it, and from here none of them can be seen. */
export function refuseOtherIssuer({ installed: { chain }, ca }: Facts, cas: OwnCas): void {
  const [leaf] = chain
  if (!leaf || leaf.notAfter < new Date() || isKubeletsOwn(leaf) || isSignedByAny(chain, [...cas.bundle, ...ca.bundle]))
    return
  throw new CertletError(
    'clients-unknown',
    `this kubelet's certificate is from ${quoted(leaf.issuer)}, and clients may trust only that CA`,
    "Once they trust the service's CA as well (certlet trust apply), or if none verifies, pass --replace-ca.",
  )
}
