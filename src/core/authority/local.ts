import { CertletError } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { forbiddenName } from '../../lib/x509/constraints.js'
import { type Issuer, issueLeaf } from '../../lib/x509/issue.js'
import { requestedKey } from '../../lib/x509/request.js'
import type { Authority } from './authority.js'

/** Signs with the cluster folder's own CA. `chain` follows each leaf. */
export function localAuthority(ca: Issuer, chain: readonly Certificate[] = []): Authority {
  return {
    async issue(order) {
      const forbidden = forbiddenName(ca.certificate, order.names)
      if (forbidden !== undefined) {
        throw new CertletError(
          'name-not-permitted',
          `the CA's name constraints forbid ${forbidden}, so clients would reject the certificate`,
          'Use a CA that permits all the names of the node, including localhost and the loopback addresses.',
        )
      }
      return [issueLeaf(ca, { ...order, publicKey: order.key ?? requestedKey(order.request) }), ...chain]
    },
  }
}
