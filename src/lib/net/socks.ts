import { isIP } from 'node:net'
import type { Duplex } from 'node:stream'
import ipaddr from 'ipaddr.js'
import type { ProxyServer } from './proxy.js'
import { credentialsRefused, targetRefused, targetUnreachable } from './proxy-failures.js'
import { readPrefix } from './read-prefix.js'

const VERSION = 5
const NO_LOGIN = 0
const PASSWORD = 2
const CONNECT = 1
const [IPV4, NAME, IPV6] = [1, 3, 4]
const NOT_ALLOWED = 2

/** The greeting and login of RFC 1928 and RFC 1929. */
export async function socksLogin(stream: Duplex, proxy: ProxyServer): Promise<void> {
  const { credentials } = proxy
  stream.write(Buffer.from(credentials ? [VERSION, 2, NO_LOGIN, PASSWORD] : [VERSION, 1, NO_LOGIN]))
  const [version, method] = await readPrefix(stream, () => 2)
  if (version !== VERSION) throw new Error('it does not speak SOCKS5')
  if (method === NO_LOGIN) return
  if (method !== PASSWORD || !credentials) throw credentialsRefused(proxy, 'SOCKS5')
  stream.write(Buffer.from([1, ...counted(credentials.user), ...counted(credentials.password)]))
  const [, status] = await readPrefix(stream, () => 2)
  if (status !== 0) throw credentialsRefused(proxy, 'SOCKS5')
}

/** As in Go, the proxy resolves a name, whether its scheme is socks5 or socks5h. */
export async function socksConnect(stream: Duplex, proxy: ProxyServer, host: string, port: number, target: string) {
  const address = isIP(host)
    ? [isIP(host) === 4 ? IPV4 : IPV6, ...ipaddr.parse(host).toByteArray()]
    : [NAME, ...counted(host)]
  stream.write(Buffer.from([VERSION, CONNECT, 0, ...address, port >> 8, port & 255]))
  const [, reply] = await readPrefix(stream, replyLength)
  if (reply !== 0)
    throw (reply === NOT_ALLOWED ? targetRefused : targetUnreachable)(proxy, target, `SOCKS5 reply ${reply}`)
}

function replyLength([, reply, , type, nameLength]: Buffer): number | undefined {
  if (reply) return 2
  if (nameLength === undefined) return undefined
  return 6 + (type === IPV4 ? 4 : type === IPV6 ? 16 : 1 + nameLength)
}

function counted(text: string): number[] {
  const bytes = Buffer.from(text)
  if (bytes.length > 255) throw new Error('SOCKS5 carries no name or password of more than 255 bytes')
  return [bytes.length, ...bytes]
}
