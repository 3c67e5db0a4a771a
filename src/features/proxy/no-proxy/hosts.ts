// Which entries a node gives rise to, by whose word they are. Pure.
import type { NodeSpec, SanSettings } from '../../../core/folder/model.js'
import type { InterfaceAddress } from '../../../core/node/addresses.js'
import { chooseNames } from '../../../core/node/san-policy.js'
import { isGuestAgent } from '../../../lib/transport/transport.js'
import { isAddress, normalizeName } from '../../../lib/x509/names.js'
import { isBroad, mayBeBroad, mayBeDomain, mayWidenTo } from './names.js'
import { canBeNode, parseRange } from './ranges.js'
import { NAMES_FOR_A_DOMAIN } from './widen.js'

const MAX_CLAIMED_ADDRESSES = 16
const MAX_CLAIMED_NAMES = NAMES_FOR_A_DOMAIN / 2
const MAX_OWN_ADDRESSES = 32

/** A name that could cover strangers is bound to one port, at which no registry listens. */
export function hostEntry(host: string, port: number, doubted: (name: string) => boolean = isBroad): string[] {
  const address = parseRange(host)
  if (address) return canBeNode(address) ? [host] : []
  if (/^localhost(?:\.|$)/.test(host)) return []
  return [doubted(host) ? `${host}:${port}` : host]
}

export function domainEntries(domain: string): string[] {
  if (isAddress(domain)) return []
  return mayBeBroad(domain) ? [`.svc.${domain}`, `.pod.${domain}`] : [`.${domain}`]
}

/** The operator's word. `reached` is the address that the target last led to. */
export function givenEntries(spec: NodeSpec, reached: string | undefined, port: number): string[] {
  const target = isGuestAgent(spec.via) ? undefined : normalizeName(spec.target)
  // A target of one word may be an alias in ~/.ssh/config. Looking there would make the list depend on who asks.
  const hosts = [spec.name, target && /[.:]/.test(target) ? target : '', reached ?? '']
  const entries = (text: string, doubted: (name: string) => boolean): string[] => {
    if (text.startsWith('*.')) return mayWidenTo(text.slice(2)) ? [text.slice(1)] : []
    const host = normalizeName(text)
    return host === undefined ? [] : hostEntry(host, port, doubted)
  }
  // A name and a target may have been imported from a Node.
  return [
    ...hosts.flatMap((text) => entries(text, mayBeDomain)),
    ...spec.extraSans.flatMap((text) => entries(text, mayBeBroad)),
  ]
}

/** A Node's word, for the other nodes' lists. */
export function claimedEntries(node: { name: string; addresses: readonly string[] }, port: number): string[] {
  const hosts = [...new Set([node.name, ...node.addresses].flatMap((text) => normalizeName(text) ?? []))]
  return [
    ...hosts.filter(isAddress).slice(0, MAX_CLAIMED_ADDRESSES),
    ...hosts.filter((host) => !isAddress(host)).slice(0, MAX_CLAIMED_NAMES),
  ].flatMap((host) => hostEntry(host, port, mayBeDomain))
}

/** Those that the rules for certificates let in, less the ones that may float. */
export function ownAddresses(spec: NodeSpec, interfaces: readonly InterfaceAddress[], settings: SanSettings): string[] {
  const sources = { spec, reached: [], dialled: [], apiEndpoints: [], serviceRanges: [], settings }
  const isReal = (found: InterfaceAddress): boolean => {
    const interfaces = [{ ...found, device: found.device ?? 'unknown' }]
    return chooseNames({ ...sources, interfaces, holderOf: () => undefined }).names.includes(found.address)
  }
  // A floating address joins one of its network that was there before. Linux lists the oldest IPv4 address first,
  // and the oldest IPv6 address last.
  const oldest = new Map<string, string>()
  for (const { address, device } of interfaces.filter(isReal)) {
    const range = parseRange(address)
    if (!range || !canBeNode(range)) continue
    const network = `${device} ${range.width} ${range.first >> BigInt(range.width / 2)}`
    if (range.width === 128 || !oldest.has(network)) oldest.set(network, address)
  }
  return [...oldest.values()].slice(0, MAX_OWN_ADDRESSES)
}
