import type { KeyObject } from 'node:crypto'
import { sha256Hex } from '../digest.js'
import { CertletError, messageOf, tryOr } from '../errors.js'
import * as der from './der.js'
import { readExtensions } from './extensions.js'
import { decodePem, encodePem } from './pem.js'
import { importPublicKey, isSameKey } from './public-key.js'
import { isSignedBy, parseSigned, type Signed } from './signature.js'
import { describeSubject } from './subject.js'

export interface Certificate extends Readonly<ReturnType<typeof read>> {}

/** One certificate or more: a leaf followed by its issuers, or a bundle whose first CA signs. */
export type Chain = [Certificate, ...Certificate[]]

/** A class, because an object literal with a getter is slow to create, and a service parses thousands. */
class CertificateMethods {
  #publicKey: KeyObject | undefined
  readonly #signed: Signed
  readonly #keyInfo: der.Element | undefined

  constructor(signed: Signed, keyInfo: der.Element | undefined) {
    this.#signed = signed
    this.#keyInfo = keyInfo
  }

  /** Decoded at first use, which throws if the key is damaged. */
  get publicKey(): KeyObject {
    this.#publicKey ??= orCorrupt(() => importPublicKey(der.required(this.#keyInfo)))
    return this.#publicKey
  }

  /** Checks only the signature. */
  isSignedBy(parent: { publicKey: KeyObject }): boolean {
    return tryOr(false, () => isSignedBy(this.#signed, parent.publicKey))
  }
}

function read(bytes: Buffer) {
  const signed = parseSigned(bytes)
  const fields = der.itemsOf(signed.body)
  const versioned = der.isTagged(fields[0], 0)
  const [serial, algorithm, issuer, validity, subject, keyInfo, ...optional] = fields.slice(versioned ? 1 : 0)
  if (!der.encode(der.required(algorithm)).equals(der.encode(signed.algorithm))) {
    throw new Error('it names two signature algorithms')
  }
  const [notBefore, notAfter] = der.itemsOf(validity)
  const extensions = optional.find((field) => der.isTagged(field, 3))
  const fromExtensions = readExtensions(extensions ? der.itemsOf(der.itemsOf(extensions)[0]) : [])
  const serialHex = der.bytesOf(serial, der.Type.INTEGER).toString('hex')
  return Object.assign(new CertificateMethods(signed, keyInfo), fromExtensions, {
    der: bytes,
    pem: encodePem('CERTIFICATE', bytes),
    version: versioned ? der.numberOf(der.itemsOf(fields[0])[0]) + 1 : 1,
    /** Upper-case hex, as openssl prints it. */
    serial: serialHex.replace(/^00(?=.)/, '').toUpperCase(),
    /** SHA-256, lower-case hex, no colons. */
    fingerprint: sha256Hex(bytes),
    /** Such as "O=system:nodes, CN=system:node:a"; safe to print. */
    subject: describeSubject(der.required(subject)),
    issuer: describeSubject(der.required(issuer)),
    subjectDer: der.encode(der.required(subject)),
    issuerDer: der.encode(der.required(issuer)),
    notBefore: der.timeOf(notBefore),
    notAfter: der.timeOf(notAfter),
  })
}

function orCorrupt<T>(work: () => T): T {
  try {
    return work()
  } catch (cause) {
    const hint = 'Replace it with an undamaged certificate.'
    throw new CertletError('bad-certificate', `a certificate is corrupt: ${messageOf(cause)}`, hint, { cause })
  }
}

export function certificateFromDer(bytes: Uint8Array): Certificate {
  return orCorrupt(() => read(Buffer.from(bytes)))
}

/** Parses every CERTIFICATE block, in order. Throws on a corrupt one. */
export function parseCertificates(pem: string): Certificate[] {
  return orCorrupt(() => decodePem('CERTIFICATE', pem).map(read))
}

/** Whether the text holds at least one certificate, and no corrupt one. */
export function holdsCertificates(pem: string): boolean {
  return tryOr(false, () => parseCertificates(pem).length > 0)
}

/** For text from an untrusted source, where a damaged certificate counts as none. */
export function parseCertificatesOrNone(pem: string): Certificate[] {
  try {
    return parseCertificates(pem)
  } catch {
    return []
  }
}

export function toPem(certificates: readonly Certificate[]): string {
  return certificates.map(({ pem }) => pem).join('')
}

export function matchesKey(certificate: Certificate, privateKey: KeyObject): boolean {
  return tryOr(false, () => isSameKey(certificate.publicKey, privateKey))
}

export const isSignedByAny = ([leaf]: readonly Certificate[], cas: readonly Certificate[]): boolean =>
  cas.some((ca) => leaf?.isSignedBy(ca))
