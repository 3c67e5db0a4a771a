// The certificates that follow a CA whose key is on another machine. Each is a draft for that machine to sign.
import type { KeyObject } from 'node:crypto'
import type { Certificate } from './certificate.js'
import { extendedKeyUsage, extensionOf } from './contents.js'
import * as der from './der.js'
import { EXTENSION, SERVER_AUTH } from './extensions.js'
import { caExtensions, draftCertificate, draftLeaf, endOfLife } from './issue.js'
import { parseSigned, prepareToSign, type Unsigned } from './signature.js'
import { subjectOf } from './subject.js'

/** The same self-signed certificate with another end date. The serial stays, since a leaf may name its issuer by it. */
export function draftExtension(ca: Certificate, lifetimeMs: number, now = new Date()): Unsigned {
  const fields = der.itemsOf(parseSigned(ca.der).body)
  const algorithmAt = der.isTagged(fields[0], 0) ? 2 : 1
  const validityAt = algorithmAt + 2
  const [notBefore] = der.itemsOf(fields[validityAt])
  const validity = der.sequence(der.required(notBefore), der.time(endOfLife(lifetimeMs, now)))
  return prepareToSign(ca.publicKey, (algorithm) =>
    der.sequence(...fields.with(algorithmAt, algorithm).with(validityAt, validity)),
  )
}

/** A self-signed CA with the limits of `old`. If that has a path length, this has 1, so it can cross-sign its successor. */
export function draftSuccessor(
  old: Certificate,
  { name, key, lifetimeMs, now = new Date() }: { name: string; key: KeyObject; lifetimeMs: number; now?: Date },
): Unsigned {
  const pathLength = old.pathLength === undefined ? 'unlimited' : 1
  const limits = [EXTENSION.nameConstraints, EXTENSION.extendedKeyUsage].flatMap((oid) => extensionOf(old, oid) ?? [])
  const extensions = [...caExtensions(pathLength), ...limits]
  return draftCertificate({ subject: subjectOf(['CN', name]), key, extensions, lifetimeMs, now })
}

/**
 * The successor's name and key, for `old` to sign. It serves for server authentication only. It has no path length,
 * because the next rotation puts another cross-certificate below it.
 */
export function draftCrossCertificate(old: Certificate, successor: Certificate, now = new Date()): Unsigned {
  const extensions = [...caExtensions('unlimited'), extendedKeyUsage(SERVER_AUTH)]
  const contents = { subject: der.decode(successor.subjectDer), key: successor.publicKey, extensions }
  return draftLeaf(old, contents, successor.notAfter.getTime() - now.getTime(), now)
}
