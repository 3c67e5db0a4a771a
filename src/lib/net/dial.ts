import { connect, type Socket } from 'node:net'

/** Opens a TCP connection. A failure keeps the system's `code`; running out of time is ETIMEDOUT. */
export async function dial(host: string, port: number, timeoutMs: number): Promise<Socket> {
  // Nagle's algorithm would hold back the small packets of a handshake, at 40 ms a time.
  const socket = connect({ host, port, noDelay: true })
  const connected = new Promise<Socket>((resolve, reject) => {
    socket.once('connect', () => resolve(socket))
    socket.on('error', (error) => {
      // A name with several addresses fails with one error each, and no message of its own.
      if (error instanceof AggregateError) error.message = error.errors.map(({ message }) => message).join('; ')
      reject(error)
    })
  })
  try {
    return await withTimeout(connected, timeoutMs)
  } catch (error) {
    socket.destroy()
    throw error
  }
}

/** Stops waiting for `work` after `timeoutMs`. The work itself goes on: ending it is the caller's job. */
export function withTimeout<T>(work: Promise<T>, timeoutMs: number, failure = () => timedOut(timeoutMs)): Promise<T> {
  return new Promise((resolve, reject) => {
    // Node takes a delay past 2^31 ms for 1 ms.
    const timer = setTimeout(() => reject(failure()), Math.min(timeoutMs, 2 ** 31 - 1))
    work.then(resolve, reject).finally(() => clearTimeout(timer))
  })
}

function timedOut(timeoutMs: number): Error {
  return Object.assign(new Error(`no answer within ${timeoutMs / 1000}s`), { code: 'ETIMEDOUT' })
}
