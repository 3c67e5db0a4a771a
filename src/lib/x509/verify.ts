import { shorten } from '../text.js'
import type { Certificate } from './certificate.js'
import * as der from './der.js'
import { NAME_TAG } from './extensions.js'
import { addressToBytes, isAddress } from './names.js'

// Go's limit. It bounds the time spent on a chain that is built to branch.
const MAX_SIGNATURE_CHECKS = 100
/** The tags of the two lists in a CA's name constraints. */
const PERMITTED = 0
const EXCLUDED = 1

const nameOf = (certificate: Certificate): string => `"${shorten(certificate.subject, 100)}"`
const formatTime = (date: Date): string => date.toISOString().replace('.000', '')

/**
 * Why a Go TLS client that trusts `trusted` would reject a server's chain; undefined if it would accept it.
 * Whether the leaf holds the name that was dialled is not checked.
 */
export function trustProblem(
  chain: readonly Certificate[],
  trusted: readonly Certificate[],
  now: Date,
): string | undefined {
  const [leaf, ...intermediates] = chain
  if (!leaf) return 'there is no certificate'
  const problem = certificateProblem(leaf, 'the certificate', now)
  if (problem !== undefined || trusted.some((root) => root.der.equals(leaf.der))) return problem

  const candidates = [...trusted, ...intermediates]
  let checks = 0
  /** `below` is the path from the leaf to `child`, both included. */
  const pathProblem = (child: Certificate, below: readonly Certificate[]): string | undefined => {
    let first: string | undefined
    for (const parent of candidates) {
      if (!parent.subjectDer.equals(child.issuerDer) || below.includes(parent)) continue
      if (++checks > MAX_SIGNATURE_CHECKS) return 'the chain needs more than 100 signature checks'
      if (!child.isSignedBy(parent)) continue
      const isRoot = trusted.includes(parent)
      const found =
        certificateProblem(parent, `the CA ${nameOf(parent)}`, now) ??
        issuerProblem(parent, isRoot, below.length - 1, leaf) ??
        (isRoot ? undefined : pathProblem(parent, [...below, parent]))
      if (found === undefined) return undefined
      first ??= found
    }
    return first ?? unknownIssuer(child, trusted)
  }
  return pathProblem(leaf, [leaf])
}

function unknownIssuer(child: Certificate, trusted: readonly Certificate[]): string {
  const issuer = `"${shorten(child.issuer, 100)}"`
  if (trusted.some((root) => root.subjectDer.equals(child.issuerDer))) {
    return `it names ${issuer} as its issuer, but has no valid signature from the trusted CA of that name`
  }
  return `it is signed by ${issuer}, which is not a trusted CA`
}

function certificateProblem(certificate: Certificate, name: string, now: Date): string | undefined {
  if (now > certificate.notAfter) return `${name} expired at ${formatTime(certificate.notAfter)}`
  if (now < certificate.notBefore) return `${name} is not valid until ${formatTime(certificate.notBefore)}`
  if (!certificate.servesTls) return `${name} is not for server authentication`
  if (certificate.unknownCritical !== undefined) {
    return `${name} has the unknown critical extension ${shorten(certificate.unknownCritical, 100)}`
  }
  return undefined
}

function issuerProblem(ca: Certificate, isRoot: boolean, intermediates: number, leaf: Certificate): string | undefined {
  // A version 1 root has no extensions in which to say that it is a CA.
  if (!ca.isCa && !(isRoot && ca.version < 3)) return `the issuer ${nameOf(ca)} is not a CA`
  if (!ca.signsCertificates) return `the key usage of the CA ${nameOf(ca)} does not allow signing certificates`
  if (intermediates > (ca.pathLength ?? intermediates)) {
    return `the chain is longer than the path length of the CA ${nameOf(ca)} allows`
  }
  try {
    const forbidden = forbiddenName(ca, leaf.sans)
    return forbidden && `the name constraints of the CA ${nameOf(ca)} forbid ${forbidden}`
  } catch {
    return `the name constraints of the CA ${nameOf(ca)} are corrupt`
  }
}

function subtrees(constraints: der.Element, list: number, kind: number): Buffer[] {
  const lists = der.itemsOf(constraints).filter((field) => der.isTagged(field, list))
  const bases = lists.flatMap(der.itemsOf).map((subtree) => der.itemsOf(subtree)[0])
  return bases.filter((base) => der.isTagged(base, kind)).map((base) => der.bytesOf(base))
}

/** An address subtree is an address followed by its mask. */
function covers(subtree: Buffer, name: string): boolean {
  if (!isAddress(name)) {
    const domain = subtree.toString('latin1').toLowerCase()
    return domain === '' || name === domain || name.endsWith(domain.startsWith('.') ? domain : `.${domain}`)
  }
  const address = addressToBytes(name)
  if (subtree.length !== 2 * address.length) return false
  return address.every((byte, at) => ((byte ^ subtree.readUInt8(at)) & subtree.readUInt8(address.length + at)) === 0)
}

/** The first of `names` that the CA's name constraints forbid. One such name makes a certificate invalid. */
export function forbiddenName({ nameConstraints }: Certificate, names: readonly string[]): string | undefined {
  if (!nameConstraints) return undefined
  return names.find((name) => {
    const kind = isAddress(name) ? NAME_TAG.address : NAME_TAG.dns
    const within = (subtree: Buffer): boolean => covers(subtree, name)
    const permitted = subtrees(nameConstraints, PERMITTED, kind)
    return subtrees(nameConstraints, EXCLUDED, kind).some(within) || (permitted.length > 0 && !permitted.some(within))
  })
}
