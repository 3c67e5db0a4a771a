import { CertletError } from '../../lib/errors.js'
import { matchesGlob } from '../../lib/text.js'
import { isGuestAgent } from '../../lib/transport/transport.js'
import { inRange, isAddress, isCidr, normalizeName } from '../../lib/x509/names.js'
import type { NodeSpec, SanSettings } from '../folder/model.js'
import { type InterfaceAddress, isOwnAddress } from './addresses.js'

export interface NameSources {
  spec: NodeSpec
  /** The host name behind the target, and the address at which the node was reached. */
  reached: readonly (string | undefined)[]
  /** The addresses of its interfaces, as the node claims them. */
  interfaces: readonly InterfaceAddress[]
  /** Its Node's addresses, which clients dial. They too are the node's claim. */
  dialled: readonly string[]
  apiEndpoints: readonly string[]
  /** The cluster's Service ranges, where they are known. */
  serviceRanges: readonly string[]
  settings: SanSettings
  /** The other node that has this name, if one has. */
  holderOf(name: string): string | undefined
  /** Whether the operator gave this name to another node too. */
  isShared?(name: string): boolean
  /** A further reason to refuse a claim that every rule here admits. */
  doubt?(name: string): string | undefined
}

export interface LeftOut {
  name: string
  reason: string
}

export interface NameChoice {
  names: string[]
  /** Those of `names` that the operator gave. */
  given: string[]
  leftOut: LeftOut[]
  /** Names that clients dial, but that a rule keeps out. */
  withheld: LeftOut[]
}

export const LOOPBACK_NAMES = ['localhost', '127.0.0.1', '::1']
const MAX_CLAIMS = 100
const BY_SETTING = 'excluded in certlet.yaml'

const SERVICE_INTERFACE = 'kube-ipvs*'
const POD_INTERFACES = [
  ...['docker*', 'br-????????????', 'podman*', 'nerdctl*', 'virbr*', 'lxcbr*', 'lxdbr*', 'veth*'],
  ...['cni*', 'cbr*', 'flannel*', 'cali*', 'tunl*', 'vxlan*.calico', 'wg-v6.cali', 'wireguard.cali', 'bpf*.cali'],
  ...['cilium*', 'lxc*', 'weave', 'datapath', 'kube-bridge', 'kube-dummy-if', 'antrea-*', 'ovn*', 'nodelocaldns'],
  SERVICE_INTERFACE,
]
// The API's and the DNS server's, in the default ranges of kubeadm and Kubespray.
const USUAL_SERVICE_ADDRESSES = ['10.96.0.1', '10.96.0.10', '10.233.0.1', '10.233.0.3']
const SERVICE_NAME = /^kubernetes(\.default)?$|\.svc(\.|$)|\.cluster\.local$/

/** The names that the operator gave a node. They are taken as given. */
export function givenNames(spec: NodeSpec, reached: readonly (string | undefined)[]): string[] {
  const hosts = isGuestAgent(spec.via) ? reached : [spec.target, ...reached]
  // An alias from ~/.ssh/config need not be a DNS name.
  const targets = hosts.flatMap((text) => normalizeName(text ?? '') ?? [])
  return [...new Set([spec.name, ...targets, ...spec.extraSans])]
}

export function chooseNames(sources: NameSources): NameChoice {
  const own = givenNames(sources.spec, sources.reached).filter((name) => !isGateway(name, sources))
  const given = [...new Set([...own, ...LOOPBACK_NAMES])]
  const onServiceInterface = sources.interfaces.filter(({ device }) => matchesGlob(device ?? '', SERVICE_INTERFACE))
  const services = new Set([...USUAL_SERVICE_ADDRESSES, ...onServiceInterface.map(({ address }) => address)])
  const claims = [
    ...sources.dialled.map((name) => ({ name, found: undefined })),
    ...sources.interfaces.map((found) => ({ name: found.address, found })),
  ]
  const taken = new Set<string>()
  const refused = new Map<string, string>()
  for (const { name, found } of claims) {
    if (given.includes(name) || taken.has(name)) continue
    const reason = refusalReason(name, found, sources, services)
    if (reason === undefined) taken.add(name)
    else if (!refused.has(name)) refused.set(name, reason)
  }
  if (taken.size > MAX_CLAIMS) {
    throw new CertletError(
      'too-many-names',
      `the node claims ${taken.size} addresses, and a certificate takes at most ${MAX_CLAIMS}`,
      'Leave some out with sans.excludeInterfaces or sans.exclude in certlet.yaml.',
    )
  }
  const leftOut = [...refused].filter(([name]) => !taken.has(name)).map(([name, reason]) => ({ name, reason }))
  const withheld = leftOut.filter(({ name, reason }) => sources.dialled.includes(name) && reason !== BY_SETTING)
  return { names: [...given, ...taken], given, leftOut, withheld }
}

/** A node whose SSH is a forwarded port on another node must not pass for that node's kubelet. */
function isGateway(name: string, { spec, reached, interfaces, dialled, isShared }: NameSources): boolean {
  if (name === spec.name || spec.extraSans.includes(name) || !isShared?.(name)) return false
  const addresses = [spec.target, ...reached].filter((address) => address !== undefined)
  return !addresses.some((address) => isOwnAddress(address, interfaces) || dialled.includes(address))
}

/** A certificate that lacks what clients dial would be installed, proven, and of no use. */
export function refuseWithheld({ withheld: [first] }: NameChoice): void {
  if (!first) return
  throw new CertletError(
    'dialled-name-withheld',
    `clients dial this node at ${first.name}, which is left out: ${first.reason}`,
    "If it is this node's, add it with --extra-sans. If another node has given it up, rotate or remove that node first.",
  )
}

function refusalReason(
  name: string,
  found: InterfaceAddress | undefined,
  sources: NameSources,
  services: ReadonlySet<string>,
): string | undefined {
  const { settings } = sources
  if (listedIn(settings.exclude, name)) return BY_SETTING
  // No setting admits these two: one would give a node another's identity, the other everybody's.
  const holder = sources.holderOf(name)
  if (holder !== undefined) return `it belongs to ${holder}`
  if (name.includes('*') || name === '0.0.0.0' || name === '::') return 'a wildcard'
  if (listedIn(settings.admit, name)) return undefined
  if (inRange(name, '169.254.0.0/16') || inRange(name, 'fe80::/10')) return 'link-local'
  if (name.startsWith('127.') && isAddress(name)) return 'loopback'
  const onInterface = found && interfaceRefusalReason(found, settings)
  if (onInterface) return onInterface
  if (services.has(name) || sources.serviceRanges.some((range) => inRange(name, range))) return 'a Service address'
  if (SERVICE_NAME.test(name)) return 'a Service name'
  if (sources.apiEndpoints.includes(name) && !isOwnApiAddress(name, sources)) return 'the API endpoint'
  return sources.doubt?.(name)
}

function interfaceRefusalReason({ device, temporary }: InterfaceAddress, settings: SanSettings): string | undefined {
  if (temporary) return 'a temporary IPv6 address'
  if (device === undefined) return 'on an unknown interface'
  const named = (globs: readonly string[]): boolean => globs.some((glob) => matchesGlob(device, glob))
  if (named(settings.excludeInterfaces)) return BY_SETTING
  if (named(settings.admitInterfaces)) return undefined
  if (device === 'lo') return 'on the loopback interface'
  return named(POD_INTERFACES) ? `on ${device}, a container, CNI or service interface` : undefined
}

/** With no load balancer, the endpoint is a control plane's own address. A floating one is never an interface's first. */
function isOwnApiAddress(name: string, { spec, dialled, interfaces }: NameSources): boolean {
  if (spec.role !== 'control-plane') return false
  if (!isAddress(name)) return false
  const device = interfaces.find(({ address }) => address === name)?.device
  const first = interfaces.find(
    (other) => other.device === device && other.address.includes(':') === name.includes(':'),
  )
  return dialled.includes(name) || first?.address === name
}

function listedIn(entries: readonly string[], name: string): boolean {
  return entries.some((entry) => (isCidr(entry) ? inRange(name, entry) : entry === name))
}
