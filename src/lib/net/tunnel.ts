import { once } from 'node:events'
import { isIP, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { domainToASCII } from 'node:url'
import { InputError } from '../errors.js'
import { dial, withTimeout } from './dial.js'
import { type ProxyServer, portOf } from './proxy.js'
import { failureOfStatus, ProxyError, proxyUnreachable, targetUnreachable } from './proxy-failures.js'
import { readPrefix } from './read-prefix.js'

const MAX_ANSWER_BYTES = 64 * 1024

/** A connection to `host`, which the proxy resolves. Fails with a ProxyError. */
export async function dialThrough(proxy: ProxyServer, host: string, port: number, timeoutMs: number): Promise<Socket> {
  return askForTunnel(await dialPlain(proxy, timeoutMs), proxy, host, port, timeoutMs)
}

/** The same, over an open line to the proxy. A failure closes the line. */
export async function askForTunnel<Line extends Duplex>(
  stream: Line,
  proxy: ProxyServer,
  host: string,
  port: number,
  timeoutMs: number,
): Promise<Line | Socket> {
  // Between this function and the next reader, an error would have no listener and end the process.
  stream.on('error', () => undefined)
  try {
    const name = sendable(host)
    const target = `${isIP(name) === 6 ? `[${name}]` : name}:${port}`
    const line = await secured(stream, proxy, timeoutMs)
    const silent = () => targetUnreachable(proxy, target, `no answer within ${timeoutMs / 1000}s`)
    if (speaksHttp(proxy)) await withTimeout(httpConnect(line, proxy, target), timeoutMs, silent)
    else {
      const { socksConnect, socksLogin } = await import('./socks.js')
      await withTimeout(socksLogin(line, proxy), timeoutMs)
      await withTimeout(socksConnect(line, proxy, name, port, target), timeoutMs, silent)
    }
    return line
  } catch (error) {
    stream.destroy()
    throw error instanceof ProxyError || error instanceof InputError ? error : proxyUnreachable(proxy, error)
  }
}

/** A connection to an HTTP proxy itself, for requests that it is to forward. */
export async function dialProxy(proxy: ProxyServer, timeoutMs: number): Promise<Socket> {
  const socket = await dialPlain(proxy, timeoutMs)
  return secured(socket, proxy, timeoutMs).catch((error) => {
    socket.destroy()
    throw proxyUnreachable(proxy, error)
  })
}

export function speaksHttp({ url }: ProxyServer): boolean {
  return url.protocol.startsWith('http')
}

/** The value of Proxy-Authorization. */
export function basicLogin({ credentials }: ProxyServer): string | undefined {
  return credentials && `Basic ${Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')}`
}

function dialPlain(proxy: ProxyServer, timeoutMs: number): Promise<Socket> {
  return dial(bare(proxy.url.hostname), portOf(proxy.url), timeoutMs).catch((error) => {
    throw proxyUnreachable(proxy, error)
  })
}

/** An https:// proxy is verified with the system's roots, whatever the target is verified with. */
async function secured<Line extends Duplex>(
  socket: Line,
  { url }: ProxyServer,
  timeoutMs: number,
): Promise<Line | Socket> {
  if (url.protocol !== 'https:') return socket
  const [{ connect }, { systemContext }] = await Promise.all([import('node:tls'), import('./system-roots.js')])
  const host = bare(url.hostname)
  const sni = isIP(host) ? {} : { servername: host }
  const tls = connect({ socket, host, ...sni, secureContext: systemContext(), rejectUnauthorized: true })
  tls.on('error', () => undefined)
  await withTimeout(once(tls, 'secureConnect'), timeoutMs)
  return tls
}

async function httpConnect(line: Duplex, proxy: ProxyServer, target: string): Promise<void> {
  const login = basicLogin(proxy)
  const headers = [`Host: ${target}`, 'User-Agent: certlet', ...(login ? [`Proxy-Authorization: ${login}`] : [])]
  line.write([`CONNECT ${target} HTTP/1.1`, ...headers, '', ''].join('\r\n'))
  // Only the number is kept: the rest is the proxy's own text, and may repeat the request.
  const status = Number(/^\S+ +(\d{3})\b/.exec((await readPrefix(line, headLength)).toString('latin1'))?.[1])
  if (status >= 200 && status < 300) return
  if (Number.isNaN(status)) throw new Error('its answer is not HTTP')
  throw failureOfStatus(proxy, target, status)
}

function headLength(received: Buffer): number | undefined {
  const text = received.toString('latin1', 0, MAX_ANSWER_BYTES)
  if (!'HTTP/'.startsWith(text.slice(0, 5))) throw new Error('its answer is not HTTP')
  const end = /\n\r?\n/.exec(text)
  if (end) return end.index + end[0].length
  if (text.length === MAX_ANSWER_BYTES) throw new Error(`its answer is longer than ${MAX_ANSWER_BYTES} bytes`)
  return undefined
}

/** A name goes into the request as it is, so it must be nothing but a name. */
function sendable(host: string): string {
  const name = /^\p{ASCII}*$/u.test(host) ? bare(host) : domainToASCII(host)
  if (isIP(name) || /^[\w.-]+$/.test(name)) return name
  throw new InputError('host-invalid', `${JSON.stringify(host)} is not a host name or address`, 'Correct it.')
}

function bare(host: string): string {
  return host.replace(/^\[|\]$/g, '')
}
