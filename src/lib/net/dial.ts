import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import { timedOut } from './failures.js'

/** Node treats a longer delay as 1 ms. */
export const MAX_TIMER_MS = 2 ** 31 - 1

export const withoutBrackets = (host: string): string => host.replace(/^\[|\]$/g, '')
export const hostOf = (url: URL): string => withoutBrackets(url.hostname)
export const isLoopback = (host: string): boolean => /^(localhost|127(\.\d+){3}|::1)$/.test(host)
export const hostPort = (host: string, port: number | string): string =>
  `${host.includes(':') ? `[${host}]` : host}:${port}`

/** Opens a TCP connection. A failure keeps the system's `code`; a timeout is ETIMEDOUT. */
export async function dial(host: string, port: number, timeoutMs: number): Promise<Socket> {
  // Nagle's algorithm would delay each small packet of a handshake by 40 ms.
  const socket = connect({ host, port, noDelay: true })
  // An error before the caller reads the socket must not end the process.
  socket.on('error', () => undefined)
  try {
    await withTimeout(once(socket, 'connect'), timeoutMs)
    return socket
  } catch (error) {
    socket.destroy()
    // A name with several addresses fails with one error each, and no message of its own.
    if (error instanceof AggregateError) error.message = error.errors.map(({ message }) => message).join('; ')
    throw error
  }
}

/** Stops waiting for `work` after `timeoutMs`. The caller must end the work itself. */
export function withTimeout<T>(work: Promise<T>, timeoutMs: number, failure = () => timedOut(timeoutMs)): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(failure()), Math.min(timeoutMs, MAX_TIMER_MS))
    work.then(resolve, reject).finally(() => clearTimeout(timer))
  })
}
