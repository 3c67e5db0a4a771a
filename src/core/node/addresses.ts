import { inRange, isAddress, normalizeName } from '../../lib/x509/names.js'
import type { Reply } from './reply.js'

export interface InterfaceAddress {
  address: string
  /** Unknown for an IPv4 address that no route covers, on a node without `ip`. */
  device: string | undefined
  /** Privacy addresses, and those that failed or have not passed duplicate detection. */
  temporary: boolean
  /** The prefix length of its subnet, where the node shows one. */
  prefix?: number | undefined
}

const IP_LINE = /^\d+: (\S+)\s+inet6? ([\da-fA-F.:]+)(?:\/(\d{1,3}))?(.*)/
const IFA_F_TEMPORARY = 0x01
const IFA_F_DADFAILED = 0x08
const IFA_F_TENTATIVE = 0x40

/** The addresses of a node's interfaces, from `ip` or else from /proc. */
export function readAddresses(reply: Reply): InterfaceAddress[] {
  if (!reply.has('local-routes')) return fromIp(reply.text('ip') ?? '')
  return [
    ...fromRoutes(reply.text('local-routes') ?? '', reply.text('routes') ?? ''),
    ...fromInet6(reply.text('if-inet6') ?? ''),
  ]
}

/** Whether dialling this address leads to the node itself. Every node has those on loopback, and a Service's. */
export function isOwnAddress(dialled: string, addresses: readonly InterfaceAddress[]): boolean {
  const wanted = normalizeName(dialled)
  return addresses.some(({ address, device }) => address === wanted && !/^(lo$|kube-ipvs)/.test(device ?? ''))
}

function entry(text: string, device: string | undefined, temporary: boolean, prefix?: number): InterfaceAddress[] {
  const address = normalizeName(text)
  return address !== undefined && isAddress(address) ? [{ address, device, temporary, prefix }] : []
}

function fromIp(output: string): InterfaceAddress[] {
  return output.split('\n').flatMap((line) => {
    const [, device, address = '', prefix, flags = ''] = IP_LINE.exec(line) ?? []
    const temporary = /\s(temporary|tentative|dadfailed)\b/.test(flags)
    return entry(address, device?.replace(/[@:].*/, ''), temporary, prefix ? Number(prefix) : undefined)
  })
}

/** /proc names no interface for an IPv4 address, but the route to its subnet does. */
function fromRoutes(localRoutes: string, routeTable: string): InterfaceAddress[] {
  const subnets = routeTable
    .split('\n')
    .slice(1, 10_000)
    .map((line) => line.split(/\s+/))
    .filter(([, , gateway]) => gateway === '00000000')
    .map(([device, destination = '', , , , , , mask = '']) => {
      const bits = Number.parseInt(mask, 16).toString(2).replaceAll('0', '').length
      return { device, bits, range: `${fromKernelHex(destination)}/${bits}` }
    })
    .filter(({ bits, range }) => bits > 0 && /^\d/.test(range))
    .sort((a, b) => b.bits - a.bits)
  const addresses = [...new Set(localRoutes.match(/\d+\.\d+\.\d+\.\d+/g))]
  return addresses.flatMap((address) => {
    if (address.startsWith('127.')) return entry(address, 'lo', false)
    const subnet = subnets.find(({ range }) => inRange(address, range))
    return entry(address, subnet?.device, false, subnet?.bits)
  })
}

function fromInet6(table: string): InterfaceAddress[] {
  return table.split('\n').flatMap((line) => {
    const [hex = '', , prefix = '', , flags = '', device] = line.trim().split(/\s+/)
    const temporary = (Number.parseInt(flags, 16) & (IFA_F_TEMPORARY | IFA_F_DADFAILED | IFA_F_TENTATIVE)) !== 0
    return entry(hex.match(/.{4}/g)?.join(':') ?? '', device, temporary, Number.parseInt(prefix, 16))
  })
}

/** An address as /proc/net/tcp and /proc/net/route print it: 32-bit words, little-endian on all but s390x. */
export function fromKernelHex(hex: string): string | undefined {
  if (!/^([\dA-F]{8}|[\dA-F]{32})$/i.test(hex)) return undefined
  const bytes = Buffer.from(hex, 'hex').swap32()
  return normalizeName(bytes.length === 4 ? bytes.join('.') : (bytes.toString('hex').match(/.{4}/g)?.join(':') ?? ''))
}
