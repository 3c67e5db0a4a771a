import * as der from './der.js'
import { addressFromBytes, isAddress, normalizeSan } from './names.js'

export const EXTENSION = {
  subjectKeyId: '2.5.29.14',
  keyUsage: '2.5.29.15',
  altNames: '2.5.29.17',
  basicConstraints: '2.5.29.19',
  nameConstraints: '2.5.29.30',
  policies: '2.5.29.32',
  authorityKeyId: '2.5.29.35',
  extendedKeyUsage: '2.5.29.37',
}
export const KEY_USAGE = { digitalSignature: 0x80, keyEncipherment: 0x20, keyCertSign: 0x04, crlSign: 0x02 }
export const NAME_TAG = { dns: 2, uri: 6, address: 7 }
export const SERVER_AUTH = '1.3.6.1.5.5.7.3.1'
export const CLIENT_AUTH = '1.3.6.1.5.5.7.3.2'
export const ANY_USAGE = '2.5.29.37.0'
const UNDERSTOOD = new Set(Object.values(EXTENSION))

const isTrue = (element: der.Element | undefined): boolean =>
  der.is(element, der.Type.BOOLEAN) && der.bytesOf(element)[0] === 0xff

/** A DNS SAN in lower case. Undefined for another kind of SAN, and for one that no client could match. */
export function dnsNameOf(name: der.Element): string | undefined {
  if (!der.isTagged(name, NAME_TAG.dns)) return undefined
  const text = der.bytesOf(name).toString('latin1').toLowerCase()
  // An address written as a DNS name does not match a client that dials that address.
  return normalizeSan(text) === text && !isAddress(text) ? text : undefined
}

/** Normalised. Undefined unless it is a DNS name or an address that a client could match. */
export function readSan(name: der.Element): string | undefined {
  return der.isTagged(name, NAME_TAG.address) ? addressFromBytes(der.bytesOf(name)) : dnsNameOf(name)
}

export function readExtensions(list: readonly der.Element[]) {
  const values = new Map<string, Buffer>()
  let unknownCritical: string | undefined
  for (const fields of list.map(der.itemsOf)) {
    const oid = der.oidOf(fields[0])
    if (values.has(oid)) throw new Error('an extension appears twice')
    values.set(oid, der.bytesOf(fields.at(-1), der.Type.OCTETSTRING))
    if (isTrue(fields[1]) && !UNDERSTOOD.has(oid)) unknownCritical = oid
  }
  const read = <T>(oid: string, reader: (value: der.Element) => T): T | undefined => {
    const bytes = values.get(oid)
    return bytes && reader(der.decode(bytes))
  }
  const constraints = read(EXTENSION.basicConstraints, der.itemsOf) ?? []
  const limit = constraints.find((field) => der.is(field, der.Type.INTEGER))
  const usage = read(EXTENSION.keyUsage, der.bitsOf)?.[0]
  const purposes = read(EXTENSION.extendedKeyUsage, der.itemsOf)?.map(der.oidOf)
  const altNames = read(EXTENSION.altNames, der.itemsOf) ?? []
  const uris = altNames.filter((name) => der.isTagged(name, NAME_TAG.uri))
  return {
    /** Normalised. An entry that no client could match is left out. */
    sans: [...new Set(altNames.flatMap((name) => readSan(name) ?? []))],
    /** The URI SANs, as written. */
    uris: uris.map((name) => der.bytesOf(name).toString('latin1')),
    isCa: isTrue(constraints[0]),
    pathLength: limit && der.numberOf(limit),
    keyId: read(EXTENSION.subjectKeyId, der.bytesOf),
    /** Whether its key usage, if it has one, allows signing certificates. */
    signsCertificates: usage === undefined || (usage & KEY_USAGE.keyCertSign) !== 0,
    /** Whether its extended key usage, if it has one, allows server authentication. */
    servesTls: purposes === undefined || purposes.includes(SERVER_AUTH) || purposes.includes(ANY_USAGE),
    nameConstraints: read(EXTENSION.nameConstraints, (value) => value),
    /** The OID of a critical extension that certlet does not know. */
    unknownCritical,
  }
}
