import { once } from 'node:events'
import { createServer } from 'node:https'
import { text } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'
import { CA_EXTENSIONS, opensslCertificate } from '../support/openssl.js'

export const IDENTITY = 'URI:urn:certlet:enrollment'

export const newCa = (name = 'kubelet-ca') => opensslCertificate({ subject: `/CN=${name}`, extensions: CA_EXTENSIONS })

export const serverPair = (issuer, names, subject = '/CN=service') =>
  opensslCertificate({ subject, issuer, extensions: [`subjectAltName=${names}`, 'extendedKeyUsage=serverAuth'] })

/**
 * An HTTPS server that says what a test wants said. `answer(path, body)` gives { status, headers, body }.
 * `received` counts the bytes that came through TLS, whether or not they made a request.
 */
export async function standInService({ pem, key }, appended, answer) {
  const service = { received: 0, paths: [] }
  const server = createServer({ cert: pem + appended, key }, async (request, response) => {
    service.paths.push(request.url)
    const { status = 200, headers, body } = await answer(request.url, JSON.parse(await text(request)))
    response.writeHead(status, headers).end(typeof body === 'string' ? body : JSON.stringify(body))
  })
  server.on('secureConnection', (socket) => socket.on('data', (data) => (service.received += data.length)))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const { port } = server.address()
  const stop = () => new Promise((resolve) => server.close(resolve))
  onTestFinished(() => {
    server.closeAllConnections()
    server.close()
  })
  const start = () => once(server.listen(port, '127.0.0.1'), 'listening')
  return Object.assign(service, { url: `https://127.0.0.1:${port}`, port, stop, start })
}
