import { BlockList, isIP } from 'node:net'
import { domainToASCII } from 'node:url'
import { withoutBrackets } from './dial.js'

type Rule = (host: string, port: number) => boolean

/**
 * Reads a NO_PROXY list as Go does (golang.org/x/net/http/httpproxy), and says whether a host bypasses the proxy.
 * No name is looked up, so a range never covers a name. An invalid entry covers nothing.
 */
export function noProxyMatcher(list: string): (host: string, port: number) => boolean {
  const entries = list.split(',').map((entry) => entry.trim().toLowerCase())
  if (entries.includes('*')) return () => true
  const rules = ['127.0.0.0/8', '::1', ...entries].filter(Boolean).map((entry) => rangeRule(entry) ?? hostRule(entry))
  return (given, port) => {
    const host = canonical(withoutBrackets(given).toLowerCase())
    return host === 'localhost' || rules.some((covers) => covers(host, port))
  }
}

function rangeRule(entry: string): Rule | undefined {
  const [, base = '', bits] = /^([^%]+)\/(\d+)$/.exec(entry) ?? []
  const version = isIP(base)
  if (!version || Number(bits) > (version === 4 ? 32 : 128)) return undefined
  const family = version === 4 ? 'ipv4' : 'ipv6'
  const range = new BlockList()
  range.addSubnet(base, Number(bits), family)
  // Go keeps the families apart: ::/0 covers no IPv4 address.
  const covered = Number(bits) >= 96 ? isIP(canonical(base)) : version
  return (host) => isIP(host) === covered && range.check(host, covered === 4 ? 'ipv4' : 'ipv6')
}

function hostRule(entry: string): Rule {
  const [, bracketed, plain, only] = /^(?:\[([^\]]*)\]|([^:]*)):([^:]*)$/.exec(entry) ?? []
  const name = canonical((bracketed ?? plain ?? entry).replace(/^\*\./, '.'))
  const onPort = (port: number) => !only || only === String(port)
  if (name === '') return () => false
  if (isIP(name)) return (host, port) => host === name && onPort(port)
  const suffix = name.startsWith('.') ? name : `.${name}`
  return (host, port) => (host.endsWith(suffix) || host === name) && !isIP(host) && onPort(port)
}

/** One spelling for each address and name. An IPv4 address written as IPv6 is the IPv4 address. */
function canonical(host: string): string {
  if (!host.includes(':') || isIP(host) !== 6) return /^\p{ASCII}*$/u.test(host) ? host : domainToASCII(host) || host
  const address = new URL(`http://[${host.replace(/%.*/, '')}]`).hostname.slice(1, -1)
  const [, high, low] = /^::ffff:(\w+):(\w+)$/.exec(address) ?? []
  return high && low ? Buffer.from(high.padStart(4, '0') + low.padStart(4, '0'), 'hex').join('.') : address
}
