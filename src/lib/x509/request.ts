import { isUtf8 } from 'node:buffer'
import { createPublicKey, type KeyObject } from 'node:crypto'
import { CertletError, messageOf, tryOr } from '../errors.js'
import { printable, shorten } from '../text.js'
import * as der from './der.js'
import { dnsNameOf, EXTENSION, KEY_USAGE, NAME_TAG } from './extensions.js'
import { caExtensions } from './issue.js'
import { addressFromBytes } from './names.js'
import { decodePem, encodePem } from './pem.js'
import { commonKeyOf, keyInfoOf } from './public-key.js'
import { isSignedBy, parseSigned, signDer } from './signature.js'
import { ATTRIBUTES, NODES_GROUP, nodeUser, subjectOf } from './subject.js'

const LABEL = 'CERTIFICATE REQUEST'
const MAX_PEM_LENGTH = 64 * 1024
export const EXTENSION_REQUEST = '1.2.840.113549.1.9.14'
/** OpenSSL reads extensions from it; Go does not. */
const MICROSOFT_EXTENSION_REQUEST = '1.3.6.1.4.1.311.2.1.14'
/** Marks a tag of several bytes, which node-forge would misread as a length. */
const LONG_TAG = 31
const TEXT_NAMES: Record<number, string> = { 1: 'email', 2: 'DNS', 6: 'URI' }
const { SEQUENCE, SET, BOOLEAN, OCTETSTRING, UTF8, PRINTABLESTRING, IA5STRING } = der.Type

/** A CSR's key, and what it asks for. */
export interface CertificateRequest {
  publicKey: KeyObject
  commonName: string | undefined
  organisations: string[]
  /** DNS names and addresses, normalised. */
  sans: string[]
  /** The DNS names that have capitals, as written. Absent if there are none. */
  spellings?: string[]
  /** Every other entry among the SANs, malformed ones too, safe to print. */
  otherNames: string[]
  /** By its basic constraints or by its key usage. */
  asksForCa: boolean
}

function signedRequest(key: KeyObject, subject: der.Element, attributes: der.Element[]): string {
  const version = der.unsigned(Buffer.of(0))
  const body = der.sequence(version, subject, keyInfoOf(key), der.tagged(0, attributes))
  const signed = signDer(key, () => body)
  return encodePem(LABEL, signed)
}

/** A CSR in PEM. It asks for no names: the signer chooses them. */
export const makeRequest = (key: KeyObject): string => signedRequest(key, subjectOf(['CN', 'kubelet']), [])

/** A CSR in PEM for a kubelet's client certificate. The name is never shortened: it is the node's identity. */
export function makeNodeRequest(key: KeyObject, nodeName: string): string {
  return signedRequest(key, subjectOf(['O', NODES_GROUP], ['CN', nodeUser(nodeName)]), [])
}

/** A CSR in PEM that asks to be a CA. */
export function makeCaRequest(key: KeyObject, name: string): string {
  return signedRequest(key, subjectOf(['CN', name]), [
    der.sequence(der.oid(EXTENSION_REQUEST), der.set(der.sequence(...caExtensions()))),
  ])
}

export function isRequestFor(pem: string, key: KeyObject): boolean {
  return tryOr(false, () => decodePem(LABEL, pem).some((bytes) => isSignedBy(parseSigned(bytes), key)))
}

/** The public key of a CSR with a valid signature. Nothing else in the request is trusted. */
export function requestedKey(pem: string): KeyObject {
  return orRefuse(() => verified(pem).publicKey)
}

/**
 * Kubernetes parses a CSR with Go, which ignores much that it does not expect. Anything that Go might ignore or read
 * differently is refused here, so that what certlet approves is what Kubernetes signs.
 */
export function readRequest(pem: string): CertificateRequest {
  return orRefuse(() => {
    const { body, publicKey } = verified(pem)
    // Go reads the first block, whatever its label.
    if (pem.indexOf('-----BEGIN') !== pem.lastIndexOf('-----BEGIN')) throw new Error('it has several PEM blocks')
    const [version, subject, , attributes] = listOf(body, SEQUENCE, 4)
    if (der.numberOf(version) !== 0) throw new Error('its version is not 1')
    if (!der.isTagged(attributes, 0)) throw new Error('its attributes have the wrong type')
    const extensions = readRequestedExtensions(der.itemsOf(attributes))
    const names = { ...readSubject(subject), ...readNames(extensions.get(EXTENSION.altNames)) }
    return { publicKey, ...names, asksForCa: asksForCa(extensions) }
  })
}

function verified(pem: string): { body: der.Element; publicKey: KeyObject } {
  if (pem.length > MAX_PEM_LENGTH) throw new Error('it is larger than 64 KiB')
  const [bytes, ...others] = decodePem(LABEL, pem.replaceAll(`NEW ${LABEL}`, LABEL))
  if (!bytes || others.length > 0) throw new Error('it is not exactly one request in PEM')
  const signed = parseSigned(bytes)
  const keyInfo = der.required(der.itemsOf(signed.body)[2])
  const jwk = commonKeyOf(keyInfo)
  if (!jwk) throw new Error('its key is not RSA, P-256 or P-384')
  // Go would shift such a key by the unused bits, and so read a different key.
  if (der.bytesOf(der.itemsOf(keyInfo)[1])[0] !== 0) throw new Error('its key is not whole bytes')
  const publicKey = createPublicKey({ key: jwk, format: 'jwk' })
  if (jwk.kty === 'RSA') refuseUnusualRsa(publicKey)
  if (!isSignedBy(signed, publicKey)) throw new Error('it is not signed by its own key with SHA-256 or better')
  return { body: signed.body, publicKey }
}

function orRefuse<T>(read: () => T): T {
  try {
    return read()
  } catch (cause) {
    const hint = "Check the node's openssl, and the keyType setting in certlet.yaml."
    throw new CertletError('bad-request', `the certificate request is refused: ${messageOf(cause)}`, hint, { cause })
  }
}

// The upper limits are those of Go's TLS clients.
function refuseUnusualRsa(key: KeyObject): void {
  const { modulusLength = 0, publicExponent = 0n } = key.asymmetricKeyDetails ?? {}
  if (modulusLength < 2048 || modulusLength > 8192) {
    throw new Error(`its RSA key has ${modulusLength} bits, not 2048 to 8192`)
  }
  if (publicExponent < 65537n || publicExponent >= 2n ** 31n || publicExponent % 2n === 0n) {
    throw new Error('its RSA key has an unusual exponent')
  }
}

function listOf(element: der.Element | undefined, type: number, length?: number): der.Element[] {
  const items = der.itemsOf(element)
  if (!der.is(element, type) || items.some((item) => (item.type as number) === LONG_TAG)) {
    throw new Error('a field has the wrong type')
  }
  if (length !== undefined && items.length !== length) throw new Error('a field is missing, or there is one too many')
  return items
}

/** Accepts only the DER encoding of an OID, so that no other encoding can pass for a known OID or hide one. */
function identifierOf(element: der.Element | undefined): string {
  const dotted = der.oidOf(element)
  if (der.oid(dotted).value !== element?.value) throw new Error('an identifier is not in DER')
  return dotted
}

function textOf(element: der.Element | undefined): string {
  const bytes = der.bytesOf(element)
  const ascii = (der.is(element, PRINTABLESTRING) || der.is(element, IA5STRING)) && bytes.every((byte) => byte < 0x80)
  if (!ascii && !(der.is(element, UTF8) && isUtf8(bytes))) throw new Error('its subject is not in ASCII or UTF-8')
  return bytes.toString()
}

function readSubject(subject: der.Element | undefined): Pick<CertificateRequest, 'commonName' | 'organisations'> {
  const parts = listOf(subject, SEQUENCE)
    .flatMap((group) => listOf(group, SET))
    .map((part) => listOf(part, SEQUENCE, 2))
    .map(([id, value]) => ({ id: identifierOf(id), value }))
  const all = (wanted: string) => parts.filter(({ id }) => id === wanted).map(({ value }) => textOf(value))
  const [commonName, ...others] = all(ATTRIBUTES.CN)
  if (others.length > 0) throw new Error('it has several common names')
  return { commonName, organisations: all(ATTRIBUTES.O) }
}

function readRequestedExtensions(attributes: der.Element[]): Map<string, Buffer> {
  const [list, ...others] = attributes.flatMap((attribute) => {
    const [id, values] = listOf(attribute, SEQUENCE, 2)
    const kind = identifierOf(id)
    if (kind === MICROSOFT_EXTENSION_REQUEST) throw new Error("its extensions are in Microsoft's form")
    return kind === EXTENSION_REQUEST ? listOf(values, SET, 1) : []
  })
  if (others.length > 0) throw new Error('it has several lists of extensions')
  const extensions = new Map<string, Buffer>()
  for (const extension of list ? listOf(list, SEQUENCE) : []) {
    const flagged = der.is(der.itemsOf(extension)[1], BOOLEAN)
    const fields = listOf(extension, SEQUENCE, flagged ? 3 : 2)
    const id = identifierOf(fields[0])
    if (extensions.has(id)) throw new Error('an extension appears twice')
    extensions.set(id, der.bytesOf(fields.at(-1), OCTETSTRING))
  }
  return extensions
}

function readNames(extension: Buffer | undefined): Pick<CertificateRequest, 'sans' | 'spellings' | 'otherNames'> {
  const sans = new Set<string>()
  const spellings = new Set<string>()
  const otherNames: string[] = []
  for (const entry of extension ? listOf(der.decode(extension), SEQUENCE) : []) {
    const name = hostNameOf(entry)
    if (name === undefined) otherNames.push(describeName(entry))
    else sans.add(name)
    const written = name !== undefined && der.isTagged(entry, NAME_TAG.dns) ? der.bytesOf(entry).toString() : name
    if (written !== undefined && written !== name) spellings.add(written)
  }
  return { sans: [...sans], otherNames, ...(spellings.size > 0 && { spellings: [...spellings] }) }
}

function hostNameOf(entry: der.Element): string | undefined {
  if (entry.constructed) return undefined
  const bytes = der.bytesOf(entry)
  if (der.isTagged(entry, NAME_TAG.address) && [4, 16].includes(bytes.length)) return addressFromBytes(bytes)
  return dnsNameOf(entry)
}

function describeName(entry: der.Element): string {
  const kind = der.isTagged(entry, entry.type) && !entry.constructed ? TEXT_NAMES[entry.type] : undefined
  if (kind) return `${kind}:${printable(shorten(der.bytesOf(entry).toString('latin1')))}`
  return `other:${shorten(der.encode(entry).toString('hex'), 64)}`
}

function asksForCa(extensions: Map<string, Buffer>): boolean {
  const constraints = extensions.get(EXTENSION.basicConstraints)
  const usage = extensions.get(EXTENSION.keyUsage)
  const isFalse = (field: der.Element) => der.is(field, BOOLEAN) && field.value === '\0'
  if (constraints && !listOf(der.decode(constraints), SEQUENCE).every(isFalse)) return true
  return usage !== undefined && ((der.bitsOf(der.decode(usage))[0] ?? 0) & KEY_USAGE.keyCertSign) !== 0
}
