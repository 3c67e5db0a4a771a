// NO_PROXY entries: addresses and CIDRs as numbers, and which entries cover others.
import { addressFromBytes, addressToBytes, isAddress, isCidr, normalizeName } from '../../../lib/x509/names.js'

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

/** Whether a range could be one Node's podCIDR: private, and at most a /20 or a /64. */
export function isNodePodRange(text: string): boolean {
  const range = parseRange(text)
  return !!range && !!privateBlockOf(range) && range.hostBits <= (range.width === 32 ? 12 : 64)
}

/** Returns a test of whether `list` already covers an entry, by Go's rules. An entry is a host, a range or a domain. */
export function coveredBy(list: readonly string[]): (entry: string) => boolean {
  const ranges = parseRanges(list.filter((entry) => entry.includes('/')))
  const entries = new Set(list)
  return (entry) => {
    if (entries.has(entry)) return true
    const range = parseRange(entry)
    if (range) return ranges.some((outer) => contains(outer, range))
    const name = entry.replace(/:\d+$/, '')
    const has = (host: string): boolean => entries.has(host) || entries.has(host + entry.slice(name.length))
    if (has(name)) return true
    for (let dot = name.indexOf('.'); dot >= 0; dot = name.indexOf('.', dot + 1))
      if (has(name.slice(dot)) || has(name.slice(dot + 1))) return true
    return false
  }
}

/** The entries that `list` does not cover, sorted and without repeats. */
export function uncovered(list: readonly string[], entries: readonly string[]): string[] {
  const covered = coveredBy(list)
  return [...new Set(entries)].filter((entry) => !covered(entry)).sort()
}

/** The bytes that the entries take in NO_PROXY, with their commas. */
export const sizeOf = (entries: readonly string[]): number => entries.reduce((sum, { length }) => sum + length + 1, 0)
