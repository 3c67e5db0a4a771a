// Addresses and CIDRs as numbers. Pure.
import { addressFromBytes, addressToBytes, isAddress, isCidr, normalizeName } from '../../../lib/x509/names.js'

export interface Range {
  width: 32 | 128
  first: bigint
  /** How many of its low bits may vary: none for one address. */
  free: number
}

/** Undefined for what is neither an address nor a CIDR. */
export function rangeOf(text: string): Range | undefined {
  const [written = '', prefix] = text.split('/')
  const address = (prefix === undefined ? isAddress(text) : isCidr(text)) ? normalizeName(written) : undefined
  if (address === undefined) return undefined
  const first = BigInt(`0x${addressToBytes(address).toString('hex')}`)
  const free = prefix === undefined ? 0 : (written.includes(':') ? 128 : 32) - Number(prefix)
  return around({ width: address.includes(':') ? 128 : 32, first, free: 0 }, free)
}

export function entryOf({ width, first, free }: Range): string {
  const address = addressFromBytes(Buffer.from(first.toString(16).padStart(width / 4, '0'), 'hex'))
  return free === 0 ? address : `${address}/${width - free}`
}

export function around({ width, first }: Range, free: number): Range {
  return { width, first: (first >> BigInt(free)) << BigInt(free), free }
}

export function holds(outer: Range, inner: Range): boolean {
  return outer.width === inner.width && outer.free >= inner.free && around(inner, outer.free).first === outer.first
}

/** The smallest range that holds both. */
export function spanning(a: Range, b: Range): Range {
  const differing = a.first === b.first ? 0 : (a.first ^ b.first).toString(2).length
  return around(a, Math.max(a.free, b.free, differing))
}

/** The same addresses in the fewest ranges, in order. */
export function merged(ranges: readonly Range[]): Range[] {
  const result: Range[] = []
  for (let range of ranges.toSorted((a, b) => a.width - b.width || Number(a.first - b.first) || b.free - a.free)) {
    let last = result.at(-1)
    if (last && holds(last, range)) continue
    while (last?.free === range.free && holds(around(last, last.free + 1), range)) {
      range = around(range, range.free + 1)
      result.pop()
      last = result.at(-1)
    }
    result.push(range)
  }
  return result
}

const parsed = (...texts: string[]): Range[] => texts.flatMap((text) => rangeOf(text) ?? [])
const PRIVATE = parsed('10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16', '100.64.0.0/10', '198.18.0.0/15', 'fc00::/7')
// This host, loopback, link-local (where clouds keep their metadata service) and multicast.
const NO_NODE = parsed('0.0.0.0/8', '127.0.0.0/8', '169.254.0.0/16', '224.0.0.0/4', '::/127', 'fe80::/10', 'ff00::/8')

/** The block of addresses, not routed on the internet, in which a range lies. */
export const privateBlockOf = (range: Range): Range | undefined => PRIVATE.find((block) => holds(block, range))

export const canBeNode = (address: Range): boolean => !NO_NODE.some((block) => holds(block, address))

/** Whether a range is private, and no larger than one Node is ever given. */
export function isPodShare(text: string): boolean {
  const range = rangeOf(text)
  return !!range && !!privateBlockOf(range) && range.free <= (range.width === 32 ? 12 : 64)
}
