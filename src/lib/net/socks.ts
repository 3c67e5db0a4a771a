import type { Socket } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { SocksClient } from 'socks'
import { messageOf } from '../errors.js'
import { hostOf, hostPort, MAX_TIMER_MS } from './dial.js'
import { noAnswerWithin } from './failures.js'
import { type ProxyServer, portOf } from './proxy.js'
import { credentialsRefused, targetRefused, targetUnreachable } from './proxy-failures.js'

/** As in Go, the proxy resolves a name, whether its scheme is socks5 or socks5h. */
export async function socksConnect(socket: Socket, proxy: ProxyServer, host: string, port: number, timeoutMs: number) {
  const { user = '', password = '' } = proxy.credentials ?? {}
  // The library would throw this from an event handler, and so end the process.
  if ([user, password].some((text) => Buffer.byteLength(text) > 255))
    throw new Error('SOCKS5 allows no user name or password of more than 255 bytes')
  await SocksClient.createConnection({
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
