import type { SecureContextOptions } from 'node:tls'
import { CertletError, messageOf } from '../../lib/errors.js'
import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'
import { errorFields, type Log } from './log.js'

/** In PEM. `cert` is the leaf, and all that is sent after it. */
export interface KeyPair {
  key: string
  cert: string
}

export const tlsOptions = (pair: KeyPair): SecureContextOptions => ({ ...pair, minVersion: 'TLSv1.2' })

function leafOf({ cert }: KeyPair): Certificate {
  const [leaf] = parseCertificates(cert)
  if (leaf) return leaf
  throw new CertletError('bad-certificate', 'the service has no certificate', 'Give one in PEM.')
}

/** The certificate that a server shows. While its source fails, the last good one stays. */
export class ShownCertificate {
  leaf: Certificate
  #failure: string | undefined

  constructor(
    private pair: KeyPair,
    private readonly source: () => Promise<KeyPair>,
    private readonly show: (options: SecureContextOptions) => void,
    private readonly log: Log,
  ) {
    this.leaf = leafOf(pair)
  }

  /** Never throws. */
  async refresh(): Promise<void> {
    try {
      const pair = await this.source()
      if (pair.cert !== this.pair.cert) {
        const leaf = leafOf(pair)
        this.show(tlsOptions(pair))
        ;[this.pair, this.leaf] = [pair, leaf]
        this.log('info', 'certificate-changed', { serial: leaf.serial, issuer: leaf.issuer, notAfter: leaf.notAfter })
      }
      this.#failure = undefined
    } catch (error) {
      if (messageOf(error) !== this.#failure) this.log('error', 'certificate-kept', errorFields(error))
      this.#failure = messageOf(error)
    }
  }
}
