import { type KeyObject, randomBytes } from 'node:crypto'
import { sha256Hex } from '../digest.js'
import { HOUR, SECOND, YEAR } from '../duration.js'
import { CertletError } from '../errors.js'
import { day, quoted } from '../text.js'
import { type Certificate, certificateFromDer } from './certificate.js'
import {
  altName,
  type CertificateContents,
  critical,
  extendedKeyUsage,
  extension,
  keyUsage,
  leafKeyUsage,
  notCa,
} from './contents.js'
import * as der from './der.js'
import { EXTENSION, KEY_USAGE, NAME_TAG, SERVER_AUTH } from './extensions.js'
import { normalizeSan } from './names.js'
import { keyIdOf, keyInfoOf } from './public-key.js'
import { prepareToSign, signWith, type Unsigned } from './signature.js'
import { NODES_GROUP, nodeUser, subjectOf } from './subject.js'

export const CA_NAME = 'kubelet-ca'
const CA_LIFETIME = 10 * YEAR
export const REPLACE_CA = 'Replace the CA with: certlet pki rotate'
const MAX_COMMON_NAME = 64
const END_OF_TIME = Date.UTC(9999, 11, 31, 23, 59, 59)

export interface Issuer {
  certificate: Certificate
  key: KeyObject
}

/** What a serving certificate says. */
export interface CertificateProfile {
  nodeName: string
  /** Normalised DNS names and addresses. */
  names: readonly string[]
  lifetimeMs: number
  /** A URI SAN, for one of certlet's own services. `nodeName` is then the whole common name. */
  identity?: string | undefined
  /**
   * For a kubelet's own CSR. The kubelet asks again at once if the subject or a DNS name is spelled differently, so the
   * common name is not shortened, and `spellings` (names with capitals) are added as written.
   */
  verbatim?: { spellings: readonly string[] } | undefined
}

interface CertificateFields extends CertificateContents {
  lifetimeMs: number
  now: Date
}

/** How long before its issue a certificate is valid, for clients whose clocks are behind. */
export function backdating(lifetimeMs: number): number {
  return Math.min(HOUR, lifetimeMs / 10)
}

export const endOfLife = (lifetimeMs: number, now: Date): Date =>
  new Date(Math.min(now.getTime() + lifetimeMs, END_OF_TIME))

/** A self-signed CA. Its path length of 1 lets it cross-sign its successor. */
export function makeCa(
  key: KeyObject,
  { name = CA_NAME, lifetimeMs = CA_LIFETIME, now = new Date() } = {},
): Certificate {
  return buildCertificate({ subject: subjectOf(['CN', name]), key, extensions: caExtensions(), lifetimeMs, now })
}

export function caExtensions(pathLength: number | 'unlimited' = 1): der.Element[] {
  const limit = pathLength === 'unlimited' ? [] : [der.unsigned(Buffer.of(pathLength))]
  return [
    critical(EXTENSION.basicConstraints, der.sequence(der.TRUE, ...limit)),
    keyUsage(KEY_USAGE.digitalSignature | KEY_USAGE.keyCertSign | KEY_USAGE.crlSign),
  ]
}

/**
 * The successor's name and key, signed by the old CA, for clients that trust only the old one. It is limited to server
 * authentication, because the old CA may be the cluster's own, whose client certificates are logins.
 */
export function crossSign(old: Issuer, successor: Certificate, now = new Date()): Certificate {
  const extensions = [...caExtensions(0), serverAuthOnly()]
  const lifetimeMs = Math.min(old.certificate.notAfter.getTime(), successor.notAfter.getTime()) - now.getTime()
  const subject = der.decode(successor.subjectDer)
  return buildCertificate({ subject, key: successor.publicKey, extensions, lifetimeMs, now }, old)
}

/** A serving certificate. It never outlives its CA. */
export function issueLeaf(ca: Issuer, order: CertificateProfile & { publicKey: KeyObject; now?: Date }): Certificate {
  const { publicKey: key, now = new Date() } = order
  const { notAfter } = ca.certificate
  if (notAfter <= now) throw new CertletError('ca-expired', `the CA expired on ${day(notAfter)}`, REPLACE_CA)
  const lifetimeMs = lifetimeUnder(ca.certificate, order.lifetimeMs, now)
  const name = commonNameOf(order)
  const subject = order.identity ? subjectOf(['CN', name]) : subjectOf(['O', NODES_GROUP], ['CN', name])
  return buildCertificate({ subject, key, extensions: serverExtensions(key, order), lifetimeMs, now }, ca)
}

/** A certificate for a CA whose key is elsewhere to sign. It never outlives that CA, which must still be valid. */
export function draftLeaf(
  ca: Certificate,
  contents: CertificateContents,
  lifetimeMs: number,
  now = new Date(),
): Unsigned {
  const fields = { ...contents, lifetimeMs: lifetimeUnder(ca, lifetimeMs, now), now }
  return draftCertificate(fields, { certificate: ca, key: ca.publicKey })
}

const lifetimeUnder = (ca: Certificate, lifetimeMs: number, now: Date): number =>
  Math.min(lifetimeMs, ca.notAfter.getTime() - now.getTime())

/** A certificate like the one that a kubelet makes for itself when it is given none. */
export function selfSigned(key: KeyObject, names: readonly string[], now = new Date()): Certificate {
  const subject = subjectOf(['CN', commonName(`${names[0]}@${Math.floor(now.getTime() / SECOND)}`)])
  return buildCertificate({ subject, key, extensions: serverExtensions(key, { names }), lifetimeMs: YEAR, now })
}

export function commonNameOf({ nodeName, identity, verbatim }: CertificateProfile): string {
  const full = identity ? nodeName : nodeUser(nodeName.toLowerCase())
  return verbatim ? full : commonName(full)
}

/** Shortens a name to 64 characters. It then ends in a digest, so that long names with the same start stay distinct. */
export function commonName(full: string): string {
  if (full.length <= MAX_COMMON_NAME) return full
  return `${full.slice(0, MAX_COMMON_NAME - 9)}~${sha256Hex(full).slice(0, 8)}`
}

function serverExtensions(
  key: KeyObject,
  { names, identity, verbatim }: Pick<CertificateProfile, 'names' | 'identity' | 'verbatim'>,
): der.Element[] {
  if (names.length === 0) throw new Error('a serving certificate needs at least one name')
  const sans = names.flatMap((name) => {
    const san = normalizeSan(name)
    if (san === undefined) throw new Error(`${quoted(name)} is not a valid SAN`)
    return [san, ...(verbatim?.spellings.filter((written) => written.toLowerCase() === san) ?? [])]
  })
  const uris = identity ? [der.tagged(NAME_TAG.uri, Buffer.from(identity))] : []
  return [
    notCa(),
    leafKeyUsage(key),
    serverAuthOnly(),
    extension(EXTENSION.altNames, der.sequence(...[...new Set(sans)].map(altName), ...uris)),
  ]
}

const serverAuthOnly = (): der.Element => extendedKeyUsage(SERVER_AUTH)

/** Positive and always 16 bytes long, with 126 random bits. */
function randomSerial(): Buffer {
  const serial = randomBytes(16)
  serial.writeUInt8((serial.readUInt8(0) & 0x3f) | 0x40, 0)
  return serial
}

/** Without `ca`, it is self-signed. */
function buildCertificate(fields: CertificateFields, ca?: Issuer): Certificate {
  return certificateFromDer(signWith(ca?.key ?? fields.key, draftCertificate(fields, ca)))
}

/** Every certificate that certlet issues is put together here. The CA's public key is enough for that. */
export function draftCertificate(
  { subject, key, extensions, lifetimeMs, now }: CertificateFields,
  ca?: Issuer,
): Unsigned {
  const keyInfo = keyInfoOf(key)
  const keyId = keyIdOf(keyInfo)
  // Strict verifiers require an authority key identifier, even when an imported CA has no key identifier itself.
  const issuerKeyId = ca ? (ca.certificate.keyId ?? keyIdOf(keyInfoOf(ca.key))) : keyId
  const notBefore = new Date(now.getTime() - backdating(lifetimeMs))
  const notAfter = endOfLife(lifetimeMs, now)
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
  return prepareToSign(ca?.key ?? key, body)
}
