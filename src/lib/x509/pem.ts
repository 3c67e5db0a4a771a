import * as der from './der.js'
import { ANY_USAGE, SERVER_AUTH } from './extensions.js'

export function encodePem(label: string, der: Buffer): string {
  return `-----BEGIN ${label}-----\n${der.toString('base64').replace(/.{1,64}/g, '$&\n')}-----END ${label}-----\n`
}

/** The contents of every block with this label. Text around blocks is ignored; a damaged block is an error. */
export function decodePem(label: string, text: string): Buffer[] {
  const [, ...blocks] = text.split(`-----BEGIN ${label}-----`)
  return blocks.map((block) => {
    const end = block.indexOf(`-----END ${label}-----`)
    if (end < 0) throw new Error('its PEM block is cut short')
    const base64 = block.slice(0, end).replace(/\s+/g, '')
    if (!/^[A-Za-z0-9+/]+={0,2}$/.test(base64)) throw new Error('its PEM block is not base64')
    return Buffer.from(base64, 'base64')
  })
}

const BLOCK = /-----BEGIN ((?:TRUSTED|X509) CERTIFICATE)-----[^-]*(?:-----END \1-----)?/g
const FOR_SERVERS = [SERVER_AUTH, ANY_USAGE]

/**
 * "openssl x509 -trustout" and p11-kit write a certificate followed by the uses for which it is trusted or rejected.
 * This turns those for servers into plain CERTIFICATE blocks, the only kind that Kubernetes reads.
 */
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
