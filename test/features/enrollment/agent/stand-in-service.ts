import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'
import { HttpClient } from '../../../../src/lib/net/http.js'
import { scratch } from '../../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../../support/openssl.js'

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

/** Passes calls on to a real service, and loses the answer where `loses(path)`. Gives the agent's flags that lead there. */
export async function lossyRelay(url, ca, loses) {
  const client = new HttpClient(new URL(url), { route: 'direct', timeoutMs: 60_000, maxBytes: 1e6, tls: { ca } })
  const [front, frontCa] = [newCa('front'), join(scratch(), 'front.crt')]
  writeFileSync(frontCa, front.pem)
  const relay = await standInService(serverPair(front, 'IP:127.0.0.1'), '', async (path, json) => {
    const { status, body } = await client.request({ method: 'POST', path, json }).finally(() => client.close())
    return loses(path) ? { status: 502, body: '' } : { status, body: String(body) }
  })
  return ['--server', relay.url, '--tls-ca-file', frontCa]
}
