// Kubernetes parses a CSR with Go, which ignores much that it does not expect. Anything that Go might ignore or read
// differently is refused here, so that what certlet approves is what Kubernetes signs.
import { isUtf8 } from 'node:buffer'
import { printable, shorten } from '../text.js'
import * as der from './der.js'
import { dnsNameOf, EXTENSION, KEY_USAGE, NAME_TAG } from './extensions.js'
import { addressFromBytes } from './names.js'
import { ATTRIBUTES } from './subject.js'

export const EXTENSION_REQUEST = '1.2.840.113549.1.9.14'
/** OpenSSL reads extensions from it; Go does not. */
const MICROSOFT_EXTENSION_REQUEST = '1.3.6.1.4.1.311.2.1.14'
/** Marks a tag of several bytes, which node-forge would misread as a length. */
const LONG_TAG = 31
const TEXT_NAMES: Record<number, string> = { 1: 'email', 2: 'DNS', 6: 'URI' }
const { SEQUENCE, SET, BOOLEAN, OCTETSTRING, UTF8, PRINTABLESTRING, IA5STRING } = der.Type

/** What a CSR asks for. */
export interface CsrContents {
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

export function readWishes(body: der.Element): CsrContents {
  const [version, subject, , attributes] = listOf(body, SEQUENCE, 4)
  if (der.numberOf(version) !== 0) throw new Error('its version is not 1')
  if (!der.isTagged(attributes, 0)) throw new Error('its attributes have the wrong type')
  const extensions = readRequestedExtensions(der.itemsOf(attributes))
  return { ...readSubject(subject), ...readNames(extensions.get(EXTENSION.altNames)), asksForCa: asksForCa(extensions) }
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

function readSubject(subject: der.Element | undefined): Pick<CsrContents, 'commonName' | 'organisations'> {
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

function readNames(extension: Buffer | undefined): Pick<CsrContents, 'sans' | 'spellings' | 'otherNames'> {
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
