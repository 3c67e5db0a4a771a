import type { X509Certificate } from 'node:crypto'
import { isIP, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { connect, createSecureContext, type SecureContext, type TLSSocket } from 'node:tls'
import { withTimeout } from './dial.js'
import { systemError } from './failures.js'

let contextWithoutCas: SecureContext | undefined

/** Starts TLS as a client of the server `name`, which may be an address. */
export function startTls(
  socket: Socket,
  name: string,
  secureContext: SecureContext,
  rejectUnauthorized: boolean,
): TLSSocket {
  const sni = isIP(name) ? {} : { servername: name }
  const tls = connect({ socket, secureContext, host: name, ...sni, rejectUnauthorized })
  // Node leaves the socket open after a TLS alert, and undici would then report the server's close and not the alert.
  return tls.on('error', (error) => tls.destroy(error))
}

/** The DER certificates that a TLS server sends in a fresh handshake, leaf first and unverified. Closes the stream. */
export async function servedChain(stream: Duplex, timeoutMs: number): Promise<Buffer[]> {
  // An empty list of CAs saves parsing the system's roots.
  contextWithoutCas ??= createSecureContext({ ca: [] })
  // No SNI: a kubelet shows a reloaded certificate to SNI clients only, and the API server dials by IP.
  const tls = connect({ socket: stream, secureContext: contextWithoutCas, rejectUnauthorized: false })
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
export async function peerChain(tls: TLSSocket, timeoutMs: number): Promise<Buffer[]> {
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
