// "openssl x509 -trustout" and p11-kit write a certificate followed by the uses for which it is trusted or rejected.
import * as der from './der.js'
import { ANY_USAGE, SERVER_AUTH } from './extensions.js'
import { decodePem, encodePem } from './pem.js'

const BLOCK = /-----BEGIN ((?:TRUSTED|X509) CERTIFICATE)-----[^-]*(?:-----END \1-----)?/g
const FOR_SERVERS = [SERVER_AUTH, ANY_USAGE]

/** Turns such blocks into plain CERTIFICATE blocks, the only kind that Kubernetes reads. Skips one not for servers. */
export function withPlainCertificates(text: string): string {
  return text.replace(BLOCK, (block, label: string) => {
    const bytes = Buffer.concat(decodePem(label, block))
    const certificate = der.encode(der.decodeBer(bytes))
    const uses = bytes.subarray(certificate.length)
    const isForServers = uses.length === 0 || allowsServers(der.itemsOf(der.decodeBer(uses)))
    return isForServers ? encodePem('CERTIFICATE', certificate) : block
  })
}

/** Reads OpenSSL's X509_CERT_AUX: a sequence of trusted uses, then the rejected ones under tag 0. Both are optional. */
function allowsServers(fields: readonly der.Element[]): boolean {
  const namesServers = (uses: der.Element) => der.itemsOf(uses).some((use) => FOR_SERVERS.includes(der.oidOf(use)))
  const trusted = fields.find((field) => der.is(field, der.Type.SEQUENCE))
  const rejected = fields.find((field) => der.isTagged(field, 0))
  return !(rejected && namesServers(rejected)) && (!trusted || namesServers(trusted))
}
