// Addresses and CIDRs as numbers.
import { addressFromBytes, addressToBytes, isAddress, isCidr, normalizeName } from '../x509/names.js'

export interface Range {
  width: 32 | 128
  first: bigint
  /** Zero for a single address. */
  hostBits: number
}

/** Undefined if the text is neither an address nor a CIDR. */
export function parseRange(text: string): Range | undefined {
  const [written = '', prefix] = text.split('/')
  const address = (prefix === undefined ? isAddress(text) : isCidr(text)) ? normalizeName(written) : undefined
  if (address === undefined) return undefined
  const first = BigInt(`0x${addressToBytes(address).toString('hex')}`)
  const hostBits = prefix === undefined ? 0 : (written.includes(':') ? 128 : 32) - Number(prefix)
  return enclosing({ width: address.includes(':') ? 128 : 32, first, hostBits: 0 }, hostBits)
}

/** Skips the texts that are neither. */
export const parseRanges = (texts: readonly string[]): Range[] => texts.flatMap((text) => parseRange(text) ?? [])

export function formatRange({ width, first, hostBits }: Range): string {
  const address = addressFromBytes(Buffer.from(first.toString(16).padStart(width / 4, '0'), 'hex'))
  return hostBits === 0 ? address : `${address}/${width - hostBits}`
}

/** A single address too has its prefix length. */
export const formatCidr = (range: Range): string => formatRange(range) + (range.hostBits === 0 ? `/${range.width}` : '')

export function enclosing({ width, first }: Range, hostBits: number): Range {
  return { width, first: (first >> BigInt(hostBits)) << BigInt(hostBits), hostBits }
}

export function contains(outer: Range, inner: Range): boolean {
  if (outer.width !== inner.width || outer.hostBits < inner.hostBits) return false
  return enclosing(inner, outer.hostBits).first === outer.first
}

/** The smallest range that contains both. */
export function spanning(a: Range, b: Range): Range {
  const differing = a.first === b.first ? 0 : (a.first ^ b.first).toString(2).length
  return enclosing(a, Math.max(a.hostBits, b.hostBits, differing))
}

/** The same addresses in the fewest ranges, in order. */
export function mergeRanges(ranges: readonly Range[]): Range[] {
  const result: Range[] = []
  const sorted = ranges.toSorted((a, b) => a.width - b.width || Number(a.first - b.first) || b.hostBits - a.hostBits)
  for (let range of sorted) {
    let last = result.at(-1)
    if (last && contains(last, range)) continue
    while (last?.hostBits === range.hostBits && contains(enclosing(last, last.hostBits + 1), range)) {
      range = enclosing(range, range.hostBits + 1)
      result.pop()
      last = result.at(-1)
    }
    result.push(range)
  }
  return result
}

const PRIVATE = parseRanges('10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7'.split(' '))
// This host, loopback, link-local (where clouds keep their metadata service) and multicast.
const RESERVED = parseRanges('0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 224.0.0.0/4 ::/127 fe80::/10 ff00::/8'.split(' '))

/** The private address block that contains the range, if any. */
export const privateBlockOf = (range: Range): Range | undefined => PRIVATE.find((block) => contains(block, range))

export const canBeNode = (address: Range): boolean => !RESERVED.some((block) => contains(block, address))
