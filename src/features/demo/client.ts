import { connect } from 'node:tls'
import { codeOf, messageOf } from '../../lib/errors.js'
import { LOOPBACK } from './listener.js'

export type Verdict = { verified: true; serial: string } | { verified: false; reason: string }

/** What an ordinary TLS client makes of a kubelet that it knows by this name. Without `ca` it trusts the usual roots. */
export function verify(port: number, name: string, ca?: string): Promise<Verdict> {
  return new Promise((resolve) => {
    const socket = connect({ host: LOOPBACK, port, servername: name, ca, rejectUnauthorized: true }, () => {
      resolve({ verified: true, serial: socket.getPeerCertificate().serialNumber.toLowerCase() })
      socket.destroy()
    })
    socket.on('error', (error) => resolve({ verified: false, reason: codeOf(error) ?? messageOf(error) }))
  })
}
