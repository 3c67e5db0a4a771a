// Go silently ignores a NO_PROXY entry that it cannot parse. So each entry is checked, and written as Go reads it.
import { isIP } from 'node:net'
import { domainToASCII } from 'node:url'
import ipaddr from 'ipaddr.js'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'

const MAX_ENTRIES = 1000
const MAX_BYTES = 16 * 1024
const DOMAIN = /^(?=.{1,253}$)\w[\w-]{0,62}(\.\w[\w-]{0,62})*$/

/** Each of `lists` holds entries between commas or spaces. */
export function parseNoProxy(lists: readonly string[], what: string): string[] {
  const typed = lists.flatMap((list) => list.split(/[\s,]+/)).filter((entry) => entry !== '')
  const entries = new Set<string>()
  let bytes = 0
  for (const text of typed) {
    const entry = normalized(text)
    if (entry === undefined) throw refusal(text, what)
    if (!entries.has(entry)) bytes += entry.length + 1
    if (entries.add(entry).size > MAX_ENTRIES || bytes > MAX_BYTES) {
      const hint = "Use domains and CIDR ranges. The nodes' own names and addresses are added for you."
      throw new InputError('bad-value', `${what} exceeds the limit of 1,000 entries or 16 KiB`, hint)
    }
  }
  return [...entries]
}

function normalized(text: string): string | undefined {
  if (text.includes('/')) return range(text)
  const [, host = text, port] = /^(\[.*\]|[^:]*):(\d{1,5})$/.exec(text) ?? []
  const name = address(host.replace(/^\[(.*:.*)\]$/, '$1')) ?? domain(host)
  if (name === undefined || port === undefined) return name
  if (Number(port) < 1 || Number(port) > 65535) return undefined
  return `${name.includes(':') ? `[${name}]` : name}:${Number(port)}`
}

function address(text: string): string | undefined {
  return isIP(text) && !text.includes('%') ? ipaddr.process(text).toString() : undefined
}

function range(text: string): string | undefined {
  const [, base = '', bits] = /^([^/%]+)\/(\d{1,3})$/.exec(text) ?? []
  const family = isIP(base)
  if (!family || Number(bits) > (family === 4 ? 32 : 128)) return undefined
  const network = (family === 4 ? ipaddr.IPv4 : ipaddr.IPv6).networkAddressFromCIDR(`${base}/${Number(bits)}`)
  return `${network.toString()}/${Number(bits)}`
}

function domain(text: string): string | undefined {
  const [, subdomainsOnly, typed = ''] = /^(\*?\.)?([\p{L}\p{M}\p{N}_.-]+?)\.?$/u.exec(text) ?? []
  const name = domainToASCII(typed)
  // A name that ends in a number is part of an address, which Go would never match.
  if (!DOMAIN.test(name) || /(^|\.)\d+$/.test(name)) return undefined
  return subdomainsOnly ? `.${name}` : name
}

function refusal(text: string, what: string): InputError {
  const shown = text.replace(/^(\w+:\/\/)?.*@/s, '$1***@')
  return new InputError(
    'bad-value',
    `${what} entry ${quoted(shown)} is not a domain, an address or a CIDR range`,
    hintFor(shown),
  )
}

function hintFor(text: string): string {
  if (text === '*') return 'It would turn the proxy off. For that, run: certlet proxy unset'
  const octets = /^((?:\d{1,3}\.){1,3})(?:[*x](?:\.[*x])*)?$/.exec(text)?.[1]?.split('.').slice(0, -1)
  const cidr = octets && range(`${[...octets, 0, 0, 0].slice(0, 4).join('.')}/${octets.length * 8}`)
  if (cidr) return `Go reads no patterns of addresses. Write ${cidr}.`
  if (/[$`(){}|&]/.test(text)) return 'No shell will read it: give the value itself.'
  const host = text.includes('://') && URL.canParse(text) && normalized(new URL(text).host)
  if (host) return `Give the host alone: ${host}.`
  if (text.includes(';')) return 'Put commas between the entries.'
  if (text.includes('*')) return 'Go reads "*" only as in *.example.com. Give the domain, or each host.'
  return 'Write entries like example.com, .example.com, registry.example.com:5000 or 10.0.0.0/8.'
}
