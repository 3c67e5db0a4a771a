import type { X509Certificate } from 'node:crypto'
import type { Duplex } from 'node:stream'
import { connect, createSecureContext, type SecureContext, type TLSSocket } from 'node:tls'
import { withTimeout } from './dial.js'

let secureContext: SecureContext | undefined

/** The DER certificates that a TLS server sends in a fresh handshake, leaf first and unverified. Closes the stream. */
export async function servedChain(stream: Duplex, timeoutMs: number): Promise<Buffer[]> {
  // An empty list of CAs saves parsing the system's roots, which nothing here consults.
  secureContext ??= createSecureContext({ ca: [] })
  // No SNI: a kubelet shows a reloaded certificate to SNI clients only, and the API server dials by IP.
  const tls = connect({ socket: stream, secureContext, rejectUnauthorized: false })
  stream.on('error', (error) => tls.destroy(error))
  try {
    const chain = await sentChain(tls, timeoutMs)
    // Lets the handshake's last message leave, or the kubelet logs an error for every look at it.
    await new Promise((resolve) => setImmediate(resolve))
    return chain
  } finally {
    tls.destroy()
    stream.destroy()
  }
}

/** Waits for the handshake of a connection that was just opened. */
export async function sentChain(tls: TLSSocket, timeoutMs: number): Promise<Buffer[]> {
  const handshake = new Promise<X509Certificate | undefined>((resolve, reject) => {
    tls.once('secureConnect', () => resolve(tls.getPeerX509Certificate()))
    tls.on('error', reject)
    tls.once('close', () => reject(Object.assign(new Error('closed during the TLS handshake'), { code: 'ECONNRESET' })))
  })
  const chain: Buffer[] = []
  // On a peer's certificate, `issuerCertificate` is simply the next one that was sent.
  for (let sent = await withTimeout(handshake, timeoutMs); sent; sent = sent.issuerCertificate) chain.push(sent.raw)
  return chain
}
