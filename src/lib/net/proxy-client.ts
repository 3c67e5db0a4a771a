import { once } from 'node:events'
import { isIP, type Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { domainToASCII } from 'node:url'
import { InputError, messageOf } from '../errors.js'
import { dial, hostOf, hostPort, MAX_TIMER_MS, withoutBrackets, withTimeout } from './dial.js'
import { noAnswerWithin, withSystemCode } from './failures.js'
import { type StartTls, tlsClient } from './handshake.js'
import { type ProxyServer, portOf } from './proxy.js'
import {
  credentialsRefused,
  failureOfStatus,
  ProxyError,
  proxyUnreachable,
  targetRefused,
  targetUnreachable,
} from './proxy-failures.js'
import { withLoginBackoff } from './proxy-login.js'

interface ResponseHead {
  status: number
  headers: Record<string, string | undefined>
}

export const isHttpProxy = ({ url }: ProxyServer): boolean => url.protocol.startsWith('http')

export function basicAuthorization({ credentials }: ProxyServer): Record<string, string> {
  if (!credentials) return {}
  const login = Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')
  return { 'proxy-authorization': `Basic ${login}` }
}

/** Opens connections to one proxy, and through it. A failure is a ProxyError. */
export class ProxyClient {
  #startTls: StartTls | undefined

  constructor(readonly proxy: ProxyServer) {}

  /** Connects to the proxy itself. An https:// proxy is verified with the system's roots, whatever the target uses. */
  async dial(timeoutMs: number): Promise<Socket> {
    const { url } = this.proxy
    let socket: Socket | undefined
    try {
      socket = await dial(hostOf(url), portOf(url), timeoutMs)
      if (url.protocol !== 'https:') return socket
      this.#startTls ??= tlsClient(hostOf(url))
      socket = await this.#startTls(socket, timeoutMs)
      await withTimeout(once(socket, 'secureConnect'), timeoutMs)
      return socket
    } catch (error) {
      socket?.destroy()
      throw proxyUnreachable(this.proxy, error)
    }
  }

  /** Connects to `host`, which the proxy resolves. */
  async tunnel(host: string, port: number, timeoutMs: number): Promise<Socket> {
    const { proxy } = this
    const name = checkedHost(host)
    const connect = isHttpProxy(proxy) ? httpConnect : socksConnect
    return withLoginBackoff(proxy, async () => {
      const socket = await this.dial(timeoutMs)
      try {
        await connect(socket, proxy, name, port, timeoutMs)
        return socket
      } catch (error) {
        socket.destroy()
        throw error instanceof ProxyError ? error : proxyUnreachable(proxy, withSystemCode(error))
      }
    })
  }

  /** Runs a request that the proxy forwards to `server`. Throws if the response comes from the proxy itself. */
  forward<T extends ResponseHead>(server: URL, request: () => Promise<T>): Promise<T> {
    return withLoginBackoff(this.proxy, async () => {
      const response = await request()
      if (!isFromProxy(response)) return response
      throw failureOfStatus(this.proxy, `${server.hostname}:${portOf(server)}`, response.status)
    })
  }
}

/** Only 407 is certain; tinyproxy sends 401. But a proxy's errors are web pages, and an API's are not. */
function isFromProxy({ status, headers }: ResponseHead): boolean {
  const isPage = headers['content-type']?.startsWith('text/html') === true
  return status === 407 || (isPage && (status === 401 || status === 403 || status >= 500))
}

async function httpConnect(socket: Socket, proxy: ProxyServer, host: string, port: number, timeoutMs: number) {
  const { createClient } = await import('./undici.js')
  const target = hostPort(host, port)
  const headers = { host: target, 'user-agent': 'certlet', ...basicAuthorization(proxy) }
  socket.once('readable', () => acceptBareLineFeeds(socket))
  const response = createClient(proxy.url.origin, async () => socket).connect({ path: target, headers })
  const silent = () => targetUnreachable(proxy, target, noAnswerWithin(timeoutMs))
  // Only the status is reported: the proxy's own text may repeat the request, with its password.
  const { statusCode } = await withTimeout(response, timeoutMs, silent)
  if (statusCode < 200 || statusCode >= 300) throw failureOfStatus(proxy, target, statusCode)
}

/** Some proxies end their lines with LF alone. Go and curl accept that, and undici's parser does not. */
function acceptBareLineFeeds(socket: Socket): void {
  const received: string = socket.read()?.toString('latin1') ?? ''
  const corrected = received.replace(/^[^\r]*?\n\n/, (head) => head.replaceAll('\n', '\r\n'))
  if (corrected) socket.unshift(corrected, 'latin1')
}

/** As in Go, the proxy resolves a name, whether its scheme is socks5 or socks5h. */
async function socksConnect(socket: Socket, proxy: ProxyServer, host: string, port: number, timeoutMs: number) {
  const { user = '', password = '' } = proxy.credentials ?? {}
  // The library would throw this from an event handler, and so end the process.
  if ([user, password].some((text) => Buffer.byteLength(text) > 255))
    throw new Error('SOCKS5 allows no user name or password of more than 255 bytes')
  const { default: socks } = await import('socks')
  await socks.SocksClient.createConnection({
    existing_socket: socket,
    proxy: { type: 5, host: hostOf(proxy.url), port: portOf(proxy.url), userId: user, password },
    command: 'connect',
    destination: { host, port },
    timeout: Math.min(timeoutMs, MAX_TIMER_MS),
  }).catch((error: unknown) => {
    // The library's error holds the password, so only its message is used.
    const message = messageOf(error)
    const target = hostPort(host, port)
    const reply = /rejected connection - (\w+)/.exec(message)?.[1]
    if (reply) throw (reply === 'NotAllowed' ? targetRefused : targetUnreachable)(proxy, target, `SOCKS5: ${reply}`)
    if (/authentication/i.test(message)) throw credentialsRefused(proxy, 'SOCKS5')
    if (!/timed out/.test(message)) throw new Error(message)
    const silence = noAnswerWithin(timeoutMs)
    throw socket.bytesRead > 0 ? targetUnreachable(proxy, target, silence) : new Error(silence)
  })
  await keepEarlyData(socket)
}

/** On the next turn the library emits what came with the reply, and resumes the socket. No reader may be there yet. */
async function keepEarlyData(socket: Socket): Promise<void> {
  const putBack = (chunk: Buffer) => socket.unshift(chunk)
  // A stream with a "readable" listener does not flow.
  const hold = () => undefined
  socket.on('readable', hold).once('data', putBack)
  await nextTurn()
  socket.off('data', putBack).off('readable', hold)
}

/** The host goes into the request unescaped, so it must be a plain name or address. */
function checkedHost(host: string): string {
  const name = /^\p{ASCII}*$/u.test(host) ? withoutBrackets(host) : domainToASCII(host)
  if (isIP(name) || /^[\w.-]+$/.test(name)) return name
  throw new InputError('host-invalid', `${JSON.stringify(host)} is not a host name or address`, 'Correct it.')
}
