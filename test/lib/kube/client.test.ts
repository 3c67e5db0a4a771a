import { inspect } from 'node:util'
import { describe, expect, test } from 'vitest'
import { base64, clusterPki, failure, nodeObject, startApiServer, TOKEN } from '../../support/api-server.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { connect, failureOf, NAMESPACE, NODES } from './support.js'

const nameOf = ({ metadata }) => metadata.name
const manyNodes = (count) => Array.from({ length: count }, (_, index) => nodeObject(`w${index}`))

describe('connecting', () => {
  test('uses a client certificate, the path of the server, tls-server-name and impersonation', async () => {
    const api = await startApiServer({ prefix: '/k8s/clusters/c-1' })
    const { pem, key } = clusterPki().client
    const certificate = { 'client-certificate-data': base64(pem), 'client-key-data': base64(key) }
    const user = { ...certificate, as: 'zoë', 'as-groups': ['a', 'b'], 'as-user-extra': { 'x/y': ['z'] } }
    const cluster = { server: `${api.url}${api.prefix}/`, 'tls-server-name': 'api.example.com' }
    const client = await connect(api.kubeconfig({ user, cluster }))
    expect(await client.get(NAMESPACE)).toEqual({ metadata: { uid: api.uid } })
    const [request] = api.requests
    expect(request).toMatchObject({ user: 'admin', servername: 'api.example.com' })
    expect(request.headers).toMatchObject({ 'impersonate-group': ['a', 'b'], 'impersonate-extra-x%2fy': ['z'] })
    expect(Buffer.from(request.headers['impersonate-user'][0], 'latin1').toString()).toBe('zoë')
  })

  test('sends nothing to a server that it cannot verify, unless told to', async () => {
    const api = await startApiServer()
    const stranger = opensslCertificate({ subject: '/CN=stranger', extensions: CA_EXTENSIONS })
    for (const cluster of [
      { 'certificate-authority-data': base64(stranger.pem) },
      { 'certificate-authority-data': null },
      { 'tls-server-name': 'other.example.com' },
    ]) {
      const client = await connect(api.kubeconfig({ cluster }))
      await expect(client.get(NAMESPACE)).rejects.toMatchObject({ code: 'api-untrusted' })
    }
    expect(api.requests).toEqual([])
    const cluster = { 'certificate-authority-data': null, 'insecure-skip-tls-verify': true }
    await (await connect(api.kubeconfig({ cluster }))).get(NAMESPACE)
    expect(api.requests).toHaveLength(1)
  })

  test("refuses a key that is not the certificate's", async () => {
    const api = await startApiServer()
    const { client, server } = clusterPki()
    const user = { 'client-certificate-data': base64(client.pem), 'client-key-data': base64(server.key) }
    const asked = (await connect(api.kubeconfig({ user }))).get(NAMESPACE)
    await expect(asked).rejects.toMatchObject({ code: 'bad-kubeconfig', exitCode: 2 })
  })
})

describe('list', () => {
  test('reads 5,000 Nodes in pages over one connection, and keeps what the mapper returns', async () => {
    const api = await startApiServer({ nodes: manyNodes(5000) })
    const client = await connect(api.kubeconfig())
    const names = await client.list(NODES, (item) => (nameOf(item) === 'w7' ? undefined : nameOf(item)))
    expect(names).toEqual(api.nodes.map(nameOf).filter((name) => name !== 'w7'))
    expect([api.requests.length, api.connections]).toEqual([20, 1])
  })

  test.each([
    ['starts again when its snapshot has expired', failure(410), 6],
    ['asks again when the server is busy', failure(429, 'busy', { 'retry-after': '0' }), 4],
    ['asks again when a stopping server says to', failure(503, 'shutting down', { 'retry-after': '0' }), 4],
    ['asks again after a timeout that names a pause', failure(504, 'timeout', { 'retry-after': '0' }), 4],
  ])('%s', async (_, reply, requests) => {
    const api = await startApiServer({ nodes: manyNodes(600) })
    api.intercept = () => (api.requests.length === 3 ? reply : undefined)
    expect(await (await connect(api.kubeconfig())).list(NODES, nameOf)).toEqual(api.nodes.map(nameOf))
    expect(api.requests).toHaveLength(requests)
  })

  test.each([
    ['api-forbidden', 'no way', failure(403, 'no way')],
    ['api-unauthorized', 'Unauthorized', failure(401, 'Unauthorized')],
    ['api-failed', 'expired', failure(410, 'expired')],
    ['api-failed', 'always busy', failure(429, 'always busy', { 'retry-after': '0' })],
    ['api-failed', 'busy for an hour', failure(429, 'busy for an hour', { 'retry-after': '3600' })],
    ['api-failed', '\\x1b[2J', failure(500, '\x1b[2J')],
    ['api-failed', 'HTTP status 302', { status: 302, headers: { location: NAMESPACE }, body: `Bearer ${TOKEN}` }],
    ['api-failed', 'the answer is not from a Kubernetes API server', { body: `<html>${TOKEN}` }],
    ['api-failed', 'the answer is not from a Kubernetes API server', { body: {} }],
  ])('fails with %s: %s', async (code, cause, reply) => {
    const api = await startApiServer({ intercept: () => reply })
    const error = await failureOf((await connect(api.kubeconfig())).list(NODES, nameOf))
    expect(error).toMatchObject({ code, message: `cannot list nodes at ${api.url}: ${cause}` })
    expect(inspect(error)).not.toContain(TOKEN)
    expect(api.requests.filter(({ path }) => path !== NODES)).toEqual([])
  })
})

test.each([
  [503, 2],
  [504, 1],
])('a write that gets %i and a pause is sent %i times in all', async (status, times) => {
  const api = await startApiServer()
  api.intercept = () => (api.requests.length === 1 ? failure(status, 'later', { 'retry-after': '0' }) : undefined)
  const client = await connect(api.kubeconfig())
  await client.create('/api/v1/namespaces/default/configmaps', { metadata: { name: 'a' } }).catch(() => {})
  expect(api.requests).toHaveLength(times)
})
