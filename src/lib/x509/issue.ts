import { createHash, type KeyObject, randomBytes } from 'node:crypto'
import { HOUR, SECOND, YEAR } from '../duration.js'
import { CertletError } from '../errors.js'
import { day, quoted } from '../text.js'
import { type Certificate, certificateFromDer } from './certificate.js'
import * as der from './der.js'
import { EXTENSION, KEY_USAGE, NAME_TAG, SERVER_AUTH } from './extensions.js'
import { addressToBytes, isAddress, normalizeSan } from './names.js'
import { keyIdOf, keyInfoOf } from './public-key.js'
import { signDer } from './signature.js'
import { NODES_GROUP, nodeUser, subjectOf } from './subject.js'

export const CA_NAME = 'kubelet-ca'
export const CA_LIFETIME = 10 * YEAR
export const REPLACE_CA = 'Replace the CA with: certlet pki rotate'
const MAX_COMMON_NAME = 64
const END_OF_TIME = Date.UTC(9999, 11, 31, 23, 59, 59)

export interface Issuer {
  certificate: Certificate
  key: KeyObject
}

/** A kubelet that asks for its own certificate asks again at once if the subject or a DNS name is spelled otherwise. */
export interface Verbatim {
  /** Some of the names, with capitals. */
  spellings: readonly string[]
}

export interface LeafOrder {
  nodeName: string
  publicKey: KeyObject
  names: readonly string[]
  lifetimeMs: number
  /** Given, the certificate is a service's and not a node's: it has this URI name, and `nodeName` is its subject. */
  identity?: string | undefined
  /** Given, the common name is never cut. */
  verbatim?: Verbatim | undefined
  now?: Date
}

interface Draft {
  subject: der.Element
  key: KeyObject
  extensions: der.Element[]
  lifetimeMs: number
  now: Date
}

/** How far before its issue a certificate is valid, for clients whose clocks are behind. */
export function backdating(lifetimeMs: number): number {
  return Math.min(HOUR, lifetimeMs / 10)
}

/** A self-signed CA. Its path length of 1 lets it cross-sign its successor. */
export function makeCa(
  key: KeyObject,
  { name = CA_NAME, lifetimeMs = CA_LIFETIME, now = new Date() } = {},
): Certificate {
  return sign({ subject: subjectOf(['CN', name]), key, extensions: caExtensions(), lifetimeMs, now })
}

export function caExtensions(): der.Element[] {
  return [
    critical(EXTENSION.basicConstraints, der.sequence(der.TRUE, der.unsigned(Buffer.of(1)))),
    keyUsage(KEY_USAGE.digitalSignature | KEY_USAGE.keyCertSign | KEY_USAGE.crlSign),
  ]
}

/**
 * The successor's name and key, signed by the old CA, for clients that trust only the old one. It is good for servers
 * only: the old CA may be the cluster's own, whose client certificates are logins.
 */
export function crossSign(old: Issuer, successor: Certificate, now = new Date()): Certificate {
  const extensions = [
    critical(EXTENSION.basicConstraints, der.sequence(der.TRUE, der.unsigned(Buffer.of(0)))),
    keyUsage(KEY_USAGE.digitalSignature | KEY_USAGE.keyCertSign | KEY_USAGE.crlSign),
    extension(EXTENSION.extendedKeyUsage, der.sequence(der.oid(SERVER_AUTH))),
  ]
  const lifetimeMs = Math.min(old.certificate.notAfter.getTime(), successor.notAfter.getTime()) - now.getTime()
  return sign({ subject: der.decode(successor.subjectDer), key: successor.publicKey, extensions, lifetimeMs, now }, old)
}

/** A kubelet's serving certificate. It never outlives its CA. */
export function issueLeaf(
  ca: Issuer,
  { nodeName, publicKey, names, lifetimeMs, identity, verbatim, now = new Date() }: LeafOrder,
): Certificate {
  const remaining = ca.certificate.notAfter.getTime() - now.getTime()
  if (remaining <= 0) {
    const cause = `the CA expired on ${day(ca.certificate.notAfter)}`
    throw new CertletError('ca-expired', cause, REPLACE_CA)
  }
  const user = nodeUser(nodeName.toLowerCase())
  const subject = identity
    ? subjectOf(['CN', commonName(nodeName)])
    : subjectOf(['O', NODES_GROUP], ['CN', verbatim ? user : commonName(user)])
  const extensions = serverExtensions(publicKey, names, identity, verbatim)
  return sign({ subject, key: publicKey, extensions, lifetimeMs: Math.min(lifetimeMs, remaining), now }, ca)
}

/** What a kubelet serves when it is given nothing: a certificate that no CA of the cluster has signed. */
export function selfSigned(key: KeyObject, names: readonly string[], now = new Date()): Certificate {
  const subject = subjectOf(['CN', commonName(`${names[0]}@${Math.floor(now.getTime() / SECOND)}`)])
  return sign({ subject, key, extensions: serverExtensions(key, names), lifetimeMs: YEAR, now })
}

/** Ends in a digest where it must be cut, so that long names with one beginning stay apart. */
export function commonName(full: string): string {
  if (full.length <= MAX_COMMON_NAME) return full
  return `${full.slice(0, MAX_COMMON_NAME - 9)}~${createHash('sha256').update(full).digest('hex').slice(0, 8)}`
}

function serverExtensions(key: KeyObject, names: readonly string[], uri?: string, verbatim?: Verbatim): der.Element[] {
  if (names.length === 0) throw new Error('a serving certificate needs at least one name')
  const sans = names.flatMap((name) => {
    const san = normalizeSan(name)
    if (san === undefined) throw new Error(`${quoted(name)} cannot stand in a certificate`)
    return [san, ...(verbatim?.spellings.filter((written) => written.toLowerCase() === san) ?? [])]
  })
  const uris = uri ? [der.tagged(NAME_TAG.uri, Buffer.from(uri))] : []
  return [
    critical(EXTENSION.basicConstraints, der.sequence()),
    keyUsage(KEY_USAGE.digitalSignature | (key.asymmetricKeyType === 'rsa' ? KEY_USAGE.keyEncipherment : 0)),
    extension(EXTENSION.extendedKeyUsage, der.sequence(der.oid(SERVER_AUTH))),
    extension(EXTENSION.altNames, der.sequence(...[...new Set(sans)].map(altName), ...uris)),
  ]
}

function altName(name: string): der.Element {
  return isAddress(name)
    ? der.tagged(NAME_TAG.address, addressToBytes(name))
    : der.tagged(NAME_TAG.dns, Buffer.from(name))
}

function extension(oid: string, value: der.Element, ...flags: der.Element[]): der.Element {
  return der.sequence(der.oid(oid), ...flags, der.octets(der.encode(value)))
}

const critical = (oid: string, value: der.Element): der.Element => extension(oid, value, der.TRUE)

function keyUsage(flags: number): der.Element {
  const trailingZeros = Math.log2(flags & -flags)
  return critical(EXTENSION.keyUsage, der.bits(Buffer.of(flags), trailingZeros))
}

/** Positive and always 16 bytes long, with 126 random bits. */
function randomSerial(): Buffer {
  const serial = randomBytes(16)
  serial.writeUInt8((serial.readUInt8(0) & 0x3f) | 0x40, 0)
  return serial
}

/** With no CA, the draft's own key signs. */
function sign({ subject, key, extensions, lifetimeMs, now }: Draft, ca?: Issuer): Certificate {
  const keyInfo = keyInfoOf(key)
  const keyId = keyIdOf(keyInfo)
  // Strict verifiers want an authority key identifier even when an adopted CA states none of its own.
  const issuerKeyId = ca ? (ca.certificate.keyId ?? keyIdOf(keyInfoOf(ca.key))) : keyId
  const notBefore = new Date(now.getTime() - backdating(lifetimeMs))
  const notAfter = new Date(Math.min(now.getTime() + lifetimeMs, END_OF_TIME))
  const identifiers = [
    extension(EXTENSION.subjectKeyId, der.octets(keyId)),
    extension(EXTENSION.authorityKeyId, der.sequence(der.tagged(0, issuerKeyId))),
  ]
  const body = (algorithm: der.Element): der.Element =>
    der.sequence(
      der.tagged(0, [der.unsigned(Buffer.of(2))]),
      der.unsigned(randomSerial()),
      algorithm,
      // Go finds an issuer by the bytes of its name, string types included.
      ca ? der.decode(ca.certificate.subjectDer) : subject,
      der.sequence(der.time(notBefore), der.time(notAfter)),
      subject,
      keyInfo,
      der.tagged(3, [der.sequence(...extensions, ...identifiers)]),
    )
  return certificateFromDer(signDer(ca?.key ?? key, body))
}
