// What a certificate says about its holder. issue.ts adds the issuer, the dates and the identifiers.
import type { KeyObject } from 'node:crypto'
import type { Certificate } from './certificate.js'
import * as der from './der.js'
import { CLIENT_AUTH, EXTENSION, KEY_USAGE, NAME_TAG, readSan } from './extensions.js'
import { addressToBytes, isAddress } from './names.js'
import { parseSigned } from './signature.js'
import { type Identity, subjectOf } from './subject.js'

export interface CertificateContents {
  subject: der.Element
  key: KeyObject
  extensions: der.Element[]
}

/** A login to the API server. The user's name is never shortened. */
export function clientContents({ user, groups }: Identity, key: KeyObject): CertificateContents {
  const subject = subjectOf(...groups.map((group): ['O', string] => ['O', group]), ['CN', user])
  return { subject, key, extensions: [notCa(), leafKeyUsage(key), extendedKeyUsage(CLIENT_AUTH)] }
}

/**
 * The subject, SANs and usages of `earlier`, byte for byte, for a new key. `names` replaces what `earlier.sans` lists.
 * SANs of other kinds stay in any case.
 */
export function copiedContents(earlier: Certificate, key: KeyObject, names?: readonly string[]): CertificateContents {
  const altNames = extensionOf(earlier, EXTENSION.altNames)
  const extensions = [
    notCa(),
    extensionOf(earlier, EXTENSION.keyUsage),
    extensionOf(earlier, EXTENSION.extendedKeyUsage),
    names ? withNames(altNames, names) : altNames,
  ]
  return { subject: der.decode(earlier.subjectDer), key, extensions: extensions.filter((one) => one !== undefined) }
}

export function extensionOf(certificate: Certificate, oid: string): der.Element | undefined {
  const field = der.itemsOf(parseSigned(certificate.der).body).find((one) => der.isTagged(one, 3))
  return field && der.itemsOf(der.itemsOf(field)[0]).find((one) => der.oidOf(der.itemsOf(one)[0]) === oid)
}

function withNames(altNames: der.Element | undefined, names: readonly string[]): der.Element {
  const [, ...fields] = altNames ? der.itemsOf(altNames) : []
  const value = fields.pop()
  const entries = value ? der.itemsOf(der.decode(der.bytesOf(value))) : []
  const kept = entries.filter((entry) => [undefined, ...names].includes(readSan(entry)))
  const added = names.filter((name) => !kept.some((entry) => readSan(entry) === name))
  return extension(EXTENSION.altNames, der.sequence(...kept, ...added.map(altName)), ...fields)
}

export function altName(name: string): der.Element {
  return isAddress(name)
    ? der.tagged(NAME_TAG.address, addressToBytes(name))
    : der.tagged(NAME_TAG.dns, Buffer.from(name))
}

export function extension(oid: string, value: der.Element, ...flags: der.Element[]): der.Element {
  return der.sequence(der.oid(oid), ...flags, der.octets(der.encode(value)))
}

export const critical = (oid: string, value: der.Element): der.Element => extension(oid, value, der.TRUE)

export const notCa = (): der.Element => critical(EXTENSION.basicConstraints, der.sequence())

export const extendedKeyUsage = (purpose: string): der.Element =>
  extension(EXTENSION.extendedKeyUsage, der.sequence(der.oid(purpose)))

export function keyUsage(flags: number): der.Element {
  const trailingZeros = Math.log2(flags & -flags)
  return critical(EXTENSION.keyUsage, der.bits(Buffer.of(flags), trailingZeros))
}

export const leafKeyUsage = (key: KeyObject): der.Element =>
  keyUsage(KEY_USAGE.digitalSignature | (key.asymmetricKeyType === 'rsa' ? KEY_USAGE.keyEncipherment : 0))
