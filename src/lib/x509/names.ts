import { domainToASCII } from 'node:url'
import ipaddr from 'ipaddr.js'
import { InputError } from '../errors.js'
import { quoted } from '../text.js'

export const MAX_EXTRA_SANS = 100

// No leading zeros: some parsers read 010 as eight, others as ten.
const IPV4 = /^(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)$/
const LABEL = /^[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?$/
// Resolvers read 127.1 and 0x7f000001 as addresses, so a DNS name must not end in a number.
const ENDS_IN_NUMBER = /(?:^|\.)(?:\d+|0x[0-9a-f]*)$/
const INVALID_CHARACTER = /[^\w.\-\P{ASCII}]/u
const NOT_ASCII = /\P{ASCII}/u

function canonicalIpv6(text: string): string | undefined {
  const url = `http://[${text}]`
  if (!/^[0-9a-f:.]{2,45}$/i.test(text) || !URL.canParse(url)) return undefined
  const address = new URL(url).hostname.slice(1, -1)
  return /^::ffff:\w+:\w+$/.test(address) ? ipaddr.process(address).toString() : address
}

function canonicalAddress(text: string): string | undefined {
  if (text.includes(':')) return canonicalIpv6(text)
  return IPV4.test(text) ? text : undefined
}

/** The canonical form of a DNS name or an address. Undefined if the text is neither. */
export function normalizeName(text: string): string | undefined {
  const typed = text.trim().toLowerCase()
  if (typed.length > 1024) return undefined
  if (typed.startsWith('[') && typed.endsWith(']')) return canonicalAddress(typed.slice(1, -1))
  if (typed.includes(':')) return canonicalIpv6(typed)
  if (INVALID_CHARACTER.test(typed)) return undefined
  const international = NOT_ASCII.test(typed)
  const name = (international ? domainToASCII(typed) : typed).replace(/\.$/, '')
  if (ENDS_IN_NUMBER.test(name)) return !international && IPV4.test(name) ? name : undefined
  return name.length <= 253 && name.split('.').every((label) => LABEL.test(label)) ? name : undefined
}

/** Like `normalizeName`, but a DNS name may begin with "*.". */
export function normalizeSan(text: string): string | undefined {
  const typed = text.trim()
  if (!typed.startsWith('*.')) return normalizeName(typed)
  const domain = /\s/.test(typed) ? undefined : normalizeName(typed.slice(2))
  return domain === undefined || domain.length > 251 || isAddress(domain) ? undefined : `*.${domain}`
}

const GIVE_A_NAME = 'Give a DNS name such as node1.example.com, or an address such as 192.0.2.10 or 2001:db8::10.'

const MISTAKES: readonly (readonly [pattern: RegExp, reason: string, hint?: string])[] = [
  [/^$/, 'is empty'],
  [/^.{255}/s, 'is longer than 253 characters'],
  [/^[a-z][\w+.-]*:\/\//i, 'is a URL', 'Give the host alone, with no scheme, port or path.'],
  [/^[\da-f:.]+\/\d+$/i, 'is a range of addresses', 'A certificate holds single addresses: give each one.'],
  [/^(?:[\w.-]+|\[.*\]):\d+$/, 'has a port', 'Give the host alone, without the port.'],
  [/^[\w.-]+@/, 'has a user name', 'Give the host alone; the user goes in --user.'],
  [/:.*%/, 'has a zone, which means nothing to another machine', 'Give an address that is not link-local.'],
  [/\*/, 'has a wildcard that is not allowed there', 'Only an extra SAN can have one, as in *.example.com.'],
  [/^(?=[\d.]+$)(?:.*\.)?0\d/, 'has a number with a leading zero', 'Write the address without leading zeros.'],
  [/^[\d.]+$/, 'is not an IPv4 address: that takes four numbers from 0 to 255'],
  [/^\[?[\da-f.]*:[\da-f:.]*\]?$/i, 'is not a valid IPv6 address'],
  [/\s/, 'has a space in it', 'Separate several names with commas.'],
  [INVALID_CHARACTER, 'has a character that no DNS name can hold'],
  [/^\.|\.\./, 'has an empty label'],
  [/[^.]{64}/, 'has a label longer than 63 characters'],
  [/^.{253}[^.]/, 'is longer than 253 characters'],
  [/(?:^|\.)-|-(?:\.|$)/, 'has a label that begins or ends with a hyphen'],
  [ENDS_IN_NUMBER, 'ends in a number but is not an address'],
]

function refuse(text: string, what: string): never {
  const typed = text.trim()
  const [, reason = 'is not a DNS name or an address', hint = GIVE_A_NAME] =
    MISTAKES.find(([pattern]) => pattern.test(typed)) ?? []
  throw new InputError('bad-name', `${what} ${quoted(typed)} ${reason}`, hint)
}

/** `what` says where the text came from, such as "--target". */
export function parseName(text: string, what: string): string {
  return normalizeName(text) ?? refuse(text, what)
}

/** Names given in one comma-separated value or in several, in order and without duplicates. */
export function parseSanList(values: readonly string[], what: string): string[] {
  const names = new Set<string>()
  for (const text of values.flatMap((value) => value.split(','))) {
    if (text.trim() !== '') names.add(normalizeSan(text) ?? refuse(text, what))
    if (names.size > MAX_EXTRA_SANS) {
      throw new InputError(
        'too-many-names',
        `${what} holds more than ${MAX_EXTRA_SANS} names`,
        'Give only the names that clients dial, or a wildcard such as *.example.com.',
      )
    }
  }
  return [...names]
}

export function isAddress(name: string): boolean {
  return canonicalAddress(name) !== undefined
}

/** Whether a normalised name is this domain, or is below it. */
export const inDomain = (name: string, domain: string): boolean =>
  `.${name}`.endsWith(`.${domain.toLowerCase().replace(/^\.|\.$/g, '')}`)

type Range = [ipaddr.IPv4 | ipaddr.IPv6, number]

function parseRange(text: string): Range | undefined {
  const [, written = '', length] = /^([^/]+)\/(0|[1-9]\d{0,2})$/.exec(text) ?? []
  const base = canonicalAddress(written)
  if (base === undefined) return undefined
  const wide = base.includes(':')
  const prefix = Number(length) - (written.includes(':') && !wide ? 96 : 0)
  return prefix >= 0 && prefix <= (wide ? 128 : 32) ? [ipaddr.parse(base), prefix] : undefined
}

export function isCidr(text: string): boolean {
  return parseRange(text) !== undefined
}

/** The address that follows a range's network address. Undefined if the range is malformed. */
export function firstAddressOf(cidr: string): string | undefined {
  const [base, prefix] = parseRange(cidr) ?? []
  if (!base) return undefined
  const family = base.kind() === 'ipv6' ? ipaddr.IPv6 : ipaddr.IPv4
  const bytes = family.networkAddressFromCIDR(`${base}/${prefix}`).toByteArray()
  return addressFromBytes(Buffer.from(bytes.with(-1, (bytes.at(-1) ?? 0) | 1)))
}

// Parsed once, because thousands of addresses are checked against a few ranges.
const ranges = new Map<string, Range | undefined>()

/** False if the address families differ, or if either argument is malformed. */
export function inRange(address: string, cidr: string): boolean {
  if (!ranges.has(cidr)) ranges.set(cidr, parseRange(cidr))
  const range = ranges.get(cidr)
  const canonical = canonicalAddress(address)
  if (!range || canonical === undefined || canonical.includes(':') !== (range[0].kind() === 'ipv6')) return false
  return ipaddr.fromByteArray([...addressToBytes(canonical)]).match(range)
}

/** Four or sixteen bytes, for a normalised address. */
export function addressToBytes(address: string): Buffer {
  return Buffer.from(address.includes(':') ? ipaddr.IPv6.parse(address).toByteArray() : address.split('.').map(Number))
}

export function addressFromBytes(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join('.')
  const address = bytes.length === 16 ? canonicalIpv6(bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:')) : undefined
  if (address === undefined) throw new Error('an address has the wrong length')
  return address
}
