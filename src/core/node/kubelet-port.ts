import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { SECOND } from '../../lib/duration.js'
import { dial } from '../../lib/net/dial.js'
import { servedChain } from '../../lib/net/handshake.js'
import { type Chain, certificateFromDer } from '../../lib/x509/certificate.js'

// A firewall that drops packets must not cost every node a whole timeout.
const DIAL_MS = 2 * SECOND

/** Dials directly, whatever proxy the environment names. */
export function dialKubelet(host: string, port: number, timeoutMs: number): Promise<Socket> {
  return dial(host, port, Math.min(timeoutMs, DIAL_MS))
}

/** The chain that a fresh handshake shows. Closes the stream. */
export async function kubeletChain(stream: Duplex, timeoutMs: number): Promise<Chain> {
  const [leaf, ...rest] = (await servedChain(stream, timeoutMs)).map((der) => certificateFromDer(der))
  if (!leaf) throw new Error('it sent no certificate')
  return [leaf, ...rest]
}
