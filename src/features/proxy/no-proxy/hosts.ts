// The NO_PROXY entries for one node. Names that a node reports get less trust than those that the operator gave.
import type { NodeSpec, SanSettings } from '../../../core/folder/model.js'
import type { InterfaceAddress } from '../../../core/node/addresses.js'
import { chooseNames } from '../../../core/node/san-policy.js'
import { canBeNode, parseRange } from '../../../lib/net/ranges.js'
import { isGuestAgent } from '../../../lib/transport/transport.js'
import { isAddress, normalizeName } from '../../../lib/x509/names.js'

/** More names than a single Node may claim, so that no Node can add a domain to every list. */
export const NAMES_FOR_A_DOMAIN = 8
const MAX_CLAIMED_ADDRESSES = 16
const MAX_CLAIMED_NAMES = NAMES_FOR_A_DOMAIN / 2
const MAX_OWN_ADDRESSES = 32

// In NO_PROXY a name also covers every name below it: a node called "io" would send registry.k8s.io direct.
const COMMON_TOP_LEVEL = /^(?:[a-z]{2}|com|net|org|edu|gov|mil|int|biz|info|app|dev|cloud|tech|xyz|goog|google|aws)$/
// A top-level domain is letters alone, and none has one of these words in it.
const MAYBE_TOP_LEVEL = /^(?!.*(?:master|worker|node|control|kube|\bserver))[a-z]+$|^xn--[^.]*$/
const COUNTRY_SECOND_LEVEL = /^(?:[a-z]{2}|com|net|org|edu|gov|gob|mil|ltd|plc)\.[a-z]{2}$/

/** Clouds, hosters, wildcard DNS and registries: unrelated machines have names there too. */
const SHARED_DOMAINS = [
  ...['amazonaws.com', 'amazonaws.com.cn', 'cloudfront.net', 'ecr.aws', 'on.aws', 'azure.com', 'cloudapp.net'],
  ...['windows.net', 'azurecr.io', 'microsoft.com', 'google.com', 'googleapis.com', 'googleusercontent.com'],
  ...['oraclecloud.com', 'aliyuncs.com', 'appdomain.cloud', 'digitalocean.com', 'linode.com', 'linodeusercontent.com'],
  ...['vultrusercontent.com', 'your-server.de', 'ovh.net', 'ovh.ca', 'scw.cloud', 'contaboserver.net', 'ts.net'],
  ...['nip.io', 'sslip.io', 'xip.io', 'duckdns.org', 'dyndns.org', 'ddns.net', 'cloudflare.com', 'github.com'],
  ...['githubusercontent.com', 'github.io', 'gitlab.com', 'docker.io', 'docker.com', 'k8s.io', 'gcr.io', 'ghcr.io'],
  ...['quay.io', 'pkg.dev', 'nvcr.io', 'redhat.com', 'redhat.io', 'suse.com'],
]

const isShared = (name: string): boolean =>
  SHARED_DOMAINS.some((domain) => name.endsWith(domain) && (name.at(-domain.length - 1) ?? '.') === '.')

/** Whether the name certainly covers much of the internet. */
function isBroad(name: string): boolean {
  return COMMON_TOP_LEVEL.test(name) || COUNTRY_SECOND_LEVEL.test(name) || SHARED_DOMAINS.includes(name)
}

function mayBeBroad(name: string): boolean {
  return isBroad(name) || MAYBE_TOP_LEVEL.test(name)
}

/** Whether a domain may replace the node names below it. */
export function mayWidenTo(domain: string): boolean {
  return domain.includes('.') && !isBroad(domain) && !isShared(domain)
}

/** A name such as corp.example.com may be one machine, or a domain that contains the registry. */
export function mayBeDomain(name: string): boolean {
  return name.includes('.') || mayBeBroad(name)
}

/** A name that could cover unrelated hosts is bound to `port`, at which no registry listens. */
export function hostEntry(host: string, port: number, needsPort: (name: string) => boolean = isBroad): string[] {
  const address = parseRange(host)
  if (address) return canBeNode(address) ? [host] : []
  if (/^localhost(?:\.|$)/.test(host)) return []
  return [needsPort(host) ? `${host}:${port}` : host]
}

export function domainEntries(domain: string): string[] {
  if (isAddress(domain)) return []
  return mayBeBroad(domain) ? [`.svc.${domain}`, `.pod.${domain}`] : [`.${domain}`]
}

/** From the node's entry in certlet.yaml. `reached` is the address that its target last resolved to. */
export function givenEntries(spec: NodeSpec, reached: string | undefined, port: number): string[] {
  const target = isGuestAgent(spec.via) ? undefined : normalizeName(spec.target)
  // A target of one word may be an alias in ~/.ssh/config. Resolving it would make the list differ by operator.
  const hosts = [spec.name, target && /[.:]/.test(target) ? target : '', reached ?? '']
  const entries = (text: string, needsPort: (name: string) => boolean): string[] => {
    if (text.startsWith('*.')) return mayWidenTo(text.slice(2)) ? [text.slice(1)] : []
    const host = normalizeName(text)
    return host === undefined ? [] : hostEntry(host, port, needsPort)
  }
  // The name and the target may have been imported from a Node, so they get less trust than extra SANs.
  return [
    ...hosts.flatMap((text) => entries(text, mayBeDomain)),
    ...spec.extraSans.flatMap((text) => entries(text, mayBeBroad)),
  ]
}

/** From what a Node object claims. These entries go into every node's list. */
export function claimedEntries(node: { name: string; addresses: readonly string[] }, port: number): string[] {
  const hosts = [...new Set([node.name, ...node.addresses].flatMap((text) => normalizeName(text) ?? []))]
  return [
    ...hosts.filter(isAddress).slice(0, MAX_CLAIMED_ADDRESSES),
    ...hosts.filter((host) => !isAddress(host)).slice(0, MAX_CLAIMED_NAMES),
  ].flatMap((host) => hostEntry(host, port, mayBeDomain))
}

/** The node's addresses that the SAN policy admits, without those that may be floating addresses. */
export function ownAddresses(spec: NodeSpec, interfaces: readonly InterfaceAddress[], settings: SanSettings): string[] {
  const sources = { spec, reached: [], dialled: [], apiEndpoints: [], serviceRanges: [], settings }
  const isAdmitted = (found: InterfaceAddress): boolean => {
    const interfaces = [{ ...found, device: found.device ?? 'unknown' }]
    return chooseNames({ ...sources, interfaces, holderOf: () => undefined }).names.includes(found.address)
  }
  // A floating address is added beside an older one of the same network, so keep only the oldest of each network.
  // Linux lists the oldest IPv4 address first, and the oldest IPv6 address last.
  const oldest = new Map<string, string>()
  for (const { address, device } of interfaces.filter(isAdmitted)) {
    const range = parseRange(address)
    if (!range || !canBeNode(range)) continue
    const network = `${device} ${range.width} ${range.first >> BigInt(range.width / 2)}`
    if (range.width === 128 || !oldest.has(network)) oldest.set(network, address)
  }
  return [...oldest.values()].slice(0, MAX_OWN_ADDRESSES)
}
