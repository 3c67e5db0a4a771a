import type { Certificate } from './certificate.js'
import * as der from './der.js'
import { NAME_TAG } from './extensions.js'
import { addressToBytes, isAddress } from './names.js'

const PERMITTED = 0
const EXCLUDED = 1

function subtrees(constraints: der.Element, list: number, kind: number): Buffer[] {
  const bases = der
    .itemsOf(constraints)
    .filter((field) => der.isTagged(field, list))
    .flatMap(der.itemsOf)
    .map((subtree) => der.itemsOf(subtree)[0])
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
