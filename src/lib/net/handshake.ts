import type { X509Certificate } from 'node:crypto'
import { isIP, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { connect, createSecureContext, type TLSSocket } from 'node:tls'
import { memoize } from '../memoize.js'
import { withTimeout } from './dial.js'
import { systemError } from './failures.js'
import { systemRoots } from './system-roots.js'

export interface TlsOptions {
  /** PEM. Without it, the system's roots are trusted. */
  ca?: string | undefined
  cert?: string | undefined
  key?: string | undefined
  /** The name that the server's certificate must hold, if that is not the URL's host. */
  servername?: string | undefined
  insecure?: boolean | undefined
  /** Replaces OpenSSL's check of the server's chain (DER, leaf first). It throws to refuse, before anything is sent. */
  verify?: ((chain: Buffer[]) => void) | undefined
}

export type StartTls = (socket: Duplex, timeoutMs: number) => Promise<Socket>

// An empty list of CAs saves parsing the system's roots.
const contextWithoutCas = memoize(() => createSecureContext({ ca: [] }))

/** Starts TLS on sockets to one server. Keep the result: the system's roots take longer to parse than a handshake. */
export function tlsClient(host: string, options: TlsOptions = {}): StartTls {
  const { cert, key, servername = host, insecure, verify } = options
  const rejectUnauthorized = !insecure && !verify
  const ca = rejectUnauthorized ? (options.ca ?? systemRoots()) : []
  // As in Go's clients, a trusted CA need not be a root.
  const secureContext = createSecureContext({ ca, cert, key, allowPartialTrustChain: true })
  const sni = isIP(servername) ? {} : { servername }
  return async (socket, timeoutMs) => {
    const tls = connect({ socket, secureContext, host: servername, ...sni, rejectUnauthorized })
    // Node leaves the socket open after a TLS alert, and undici would then report the server's close and not the alert.
    tls.on('error', (error) => tls.destroy(error))
    try {
      if (verify) verify(await peerChain(tls, timeoutMs))
      return tls
    } catch (error) {
      tls.destroy()
      throw error
    }
  }
}

/** The DER certificates that a TLS server sends in a fresh handshake, leaf first and unverified. Closes the stream. */
export async function servedChain(stream: Duplex, timeoutMs: number): Promise<Buffer[]> {
  // No SNI: a kubelet shows a reloaded certificate to SNI clients only, and the API server dials by IP.
  const tls = connect({ socket: stream, secureContext: contextWithoutCas(), rejectUnauthorized: false })
  stream.on('error', (error) => tls.destroy(error))
  try {
    const chain = await peerChain(tls, timeoutMs)
    // Let the handshake's last message leave. Otherwise the kubelet logs an error for every probe.
    await new Promise((resolve) => setImmediate(resolve))
    return chain
  } finally {
    tls.destroy()
    stream.destroy()
  }
}

/** Waits for the handshake of a new connection, and returns the server's certificates. */
async function peerChain(tls: TLSSocket, timeoutMs: number): Promise<Buffer[]> {
  const handshake = new Promise<X509Certificate | undefined>((resolve, reject) => {
    tls.once('secureConnect', () => resolve(tls.getPeerX509Certificate()))
    tls.on('error', reject)
    tls.once('close', () => reject(systemError('ECONNRESET', 'closed during the TLS handshake')))
  })
  const chain: Buffer[] = []
  // On a peer's certificate, `issuerCertificate` is simply the next one that was sent.
  for (let sent = await withTimeout(handshake, timeoutMs); sent; sent = sent.issuerCertificate) chain.push(sent.raw)
  return chain
}
