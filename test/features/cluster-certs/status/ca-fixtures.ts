import { parseCertificates } from '../../../../src/lib/x509/certificate.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../../support/openssl.js'

/** openssl's `{ pem, key }`, and the parsed `certificate`. */
export function parsed(made) {
  return { ...made, certificate: parseCertificates(made.pem)[0] }
}

export const makeCa = (name, days, more = {}) =>
  parsed(opensslCertificate({ subject: `/CN=${name}`, days, extensions: CA_EXTENSIONS, ...more }))

export const changeOf = (kind, from, to, fields = {}) => ({
  name: 'ca',
  kind,
  from: from.certificate,
  to: to.certificate,
  fromChain: [],
  toChain: [],
  publishedAt: new Date().toISOString(),
  isComplete: true,
  ...fields,
})
