// "openssl x509 -trustout" and p11-kit write a certificate followed by the uses for which it is trusted or rejected.
import * as der from './der.js'
import { decodePem, encodePem } from './pem.js'
import { decodeBer } from './pkcs12.js'

const BLOCK = /-----BEGIN ((?:TRUSTED|X509) CERTIFICATE)-----[^-]*(?:-----END \1-----)?/g
/** Server authentication, and any use. */
const FOR_SERVERS = ['1.3.6.1.5.5.7.3.1', '2.5.29.37.0']

/** Turns such blocks into plain ones, which are all that Kubernetes reads. One that is not for servers stays as it is. */
export function withPlainCertificates(text: string): string {
  return text.replace(BLOCK, (block, label: string) => {
    const bytes = Buffer.concat(decodePem(label, block))
    const certificate = der.encode(decodeBer(bytes))
    const uses = bytes.subarray(certificate.length)
    const isForServers = uses.length === 0 || allowsServers(der.itemsOf(decodeBer(uses)))
    return isForServers ? encodePem('CERTIFICATE', certificate) : block
  })
}

/** Of OpenSSL's X509_CERT_AUX: a sequence of trusted uses, then the rejected ones under tag 0, each optional. */
function allowsServers(fields: readonly der.Element[]): boolean {
  const namesServers = (uses: der.Element) => der.itemsOf(uses).some((use) => FOR_SERVERS.includes(der.oidOf(use)))
  const trusted = fields.find((field) => der.is(field, der.Type.SEQUENCE))
  const rejected = fields.find((field) => der.isTagged(field, 0))
  return !(rejected && namesServers(rejected)) && (!trusted || namesServers(trusted))
}
