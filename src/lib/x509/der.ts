import type { asn1 as forge } from 'node-forge'
import asn1 from 'node-forge/lib/asn1.js'

export type Element = forge.Asn1

const { UNIVERSAL, CONTEXT_SPECIFIC } = asn1.Class
export const { Type } = asn1
const MAX_BYTES = 64 * 1024
const STRICT_OPTIONS = { strict: true, parseAllBytes: true, decodeBitStrings: false, maxDepth: 32 }

const primitive = (type: number, content: string): Element => asn1.create(UNIVERSAL, type, false, content)

export const sequence = (...items: Element[]): Element => asn1.create(UNIVERSAL, Type.SEQUENCE, true, items)
export const set = (...items: Element[]): Element => asn1.create(UNIVERSAL, Type.SET, true, items)

const encodedOids = new Map<string, string>()

export function oid(dotted: string): Element {
  const bytes = encodedOids.get(dotted) ?? asn1.oidToDer(dotted).getBytes()
  encodedOids.set(dotted, bytes)
  return primitive(Type.OID, bytes)
}

export const octets = (bytes: Buffer): Element => primitive(Type.OCTETSTRING, bytes.toString('latin1'))
export const utf8 = (text: string): Element => primitive(Type.UTF8, Buffer.from(text).toString('latin1'))
export const NULL = primitive(Type.NULL, '')
export const TRUE = primitive(Type.BOOLEAN, '\xff')

export function bits(bytes: Buffer, unused = 0): Element {
  return primitive(Type.BITSTRING, String.fromCharCode(unused) + bytes.toString('latin1'))
}

/** A non-negative integer, from its big-endian bytes with no leading zero. */
export function unsigned(bytes: Buffer): Element {
  return primitive(Type.INTEGER, ((bytes[0] ?? 0) >= 0x80 ? '\0' : '') + bytes.toString('latin1'))
}

/** RFC 5280 requires two-digit years through 2049, and four-digit years after that. */
export function time(date: Date): Element {
  const digits = `${date.toISOString().replace(/\D/g, '').slice(0, 14)}Z`
  return date.getUTCFullYear() < 2050
    ? primitive(Type.UTCTIME, digits.slice(2))
    : primitive(Type.GENERALIZEDTIME, digits)
}

export function tagged(tag: number, content: Buffer | Element[]): Element {
  const nested = Array.isArray(content)
  return asn1.create(CONTEXT_SPECIFIC, tag, nested, nested ? content : content.toString('latin1'))
}

export function encode(element: Element): Buffer {
  return Buffer.from(asn1.toDer(element).getBytes(), 'latin1')
}

/** Accepts only strict DER, so that `encode` returns the original bytes of any part. Signatures depend on that. */
export function decode(der: Buffer): Element {
  if (der.length > MAX_BYTES) throw new Error('it is larger than 64 KiB')
  const bytes = der.toString('latin1')
  const element = asn1.fromDer(bytes, STRICT_OPTIONS)
  if (asn1.toDer(element).getBytes() !== bytes) throw new Error('it is not in DER')
  return element
}

/** For PKCS#7 and PKCS#12 containers, which may be BER: with indefinite lengths, and strings in pieces. */
export function decodeBer(bytes: Buffer): Element {
  try {
    return asn1.fromDer(bytes.toString('latin1'), { strict: true, parseAllBytes: false, decodeBitStrings: false })
  } catch (cause) {
    throw new Error('it is cut short or damaged', { cause })
  }
}

export function is(element: Element | undefined, type: number): boolean {
  return element?.tagClass === UNIVERSAL && element.type === type
}

export function isTagged(element: Element | undefined, tag: number): boolean {
  return element?.tagClass === CONTEXT_SPECIFIC && element.type === tag
}

export function required(element: Element | undefined): Element {
  if (!element) throw new Error('a field is missing')
  return element
}

export function itemsOf(element: Element | undefined): Element[] {
  const { value } = required(element)
  if (!Array.isArray(value)) throw new Error('a field has the wrong type')
  return value
}

/** The content as node-forge holds it: a character for each byte. */
function contentOf(element: Element | undefined, type?: number): string {
  const { value } = required(element)
  if (typeof value !== 'string' || (type !== undefined && !is(element, type))) {
    throw new Error('a field has the wrong type')
  }
  return value
}

export const bytesOf = (element: Element | undefined, type?: number): Buffer =>
  Buffer.from(contentOf(element, type), 'latin1')

/** The bytes of a BER string, which may be in pieces. */
export function joinedBytesOf(element: Element | undefined): Buffer {
  const { value } = required(element)
  return Array.isArray(value) ? Buffer.concat(value.map(joinedBytesOf)) : bytesOf(element)
}

export const oidOf = (element: Element | undefined): string => asn1.derToOid(contentOf(element, Type.OID))

export const bitsOf = (element: Element | undefined): Buffer => bytesOf(element, Type.BITSTRING).subarray(1)

export function unsignedOf(element: Element | undefined): Buffer {
  const bytes = bytesOf(element, Type.INTEGER)
  if ((bytes[0] ?? 0x80) >= 0x80) throw new Error('a number is negative or empty')
  return bytes.length > 1 && bytes[0] === 0 ? bytes.subarray(1) : bytes
}

export const numberOf = (element: Element | undefined): number =>
  Number.parseInt(unsignedOf(element).toString('hex'), 16)

export function timeOf(element: Element | undefined): Date {
  const short = is(element, Type.UTCTIME)
  const text = contentOf(element, short ? Type.UTCTIME : Type.GENERALIZEDTIME)
  const full = short ? (text < '50' ? '20' : '19') + text : text
  const iso = full.replace(/^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)Z$/, '$1-$2-$3T$4:$5:$6.000Z')
  const date = new Date(iso)
  if (iso === full || date.toJSON() !== iso) throw new Error('a date is not valid')
  return date
}
