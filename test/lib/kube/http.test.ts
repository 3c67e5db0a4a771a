import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import { expect, onTestFinished, test } from 'vitest'
import { HttpClient, jsonOf } from '../../../src/lib/net/http.js'

async function clientOf(handler, options = {}) {
  const server = createServer(handler).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const base = new URL(`http://127.0.0.1:${server.address().port}/base/`)
  const client = new HttpClient(base, { route: 'direct', timeoutMs: 60_000, ...options })
  onTestFinished(() => {
    client.close()
    server.close()
    server.closeAllConnections()
  })
  return client
}

test('sends JSON with any method, and unpacks the answer', async () => {
  const client = await clientOf(async (request, response) => {
    const seen = [request.method, request.url, request.headers['content-type'], await text(request)]
    response.writeHead(201, { 'content-encoding': 'gzip' }).end(gzipSync(JSON.stringify(seen)))
  })
  const response = await client.request({ method: 'DELETE', path: '/a?b', json: { c: 'é' } })
  expect(response.status).toBe(201)
  expect(jsonOf(response)).toEqual(['DELETE', '/base/a?b', 'application/json', '{"c":"é"}'])
})

test.each([
  ['is too large', 'EMSGSIZE', (response) => response.write(Buffer.alloc(2000))],
  [
    'unpacks too far',
    'EMSGSIZE',
    (response) => response.setHeader('content-encoding', 'gzip').end(gzipSync(Buffer.alloc(2000))),
  ],
  ['is cut short', 'ECONNRESET', (response) => response.write('{', () => response.destroy())],
  ['never begins', 'ETIMEDOUT', () => undefined],
  ['never ends', 'ETIMEDOUT', (response) => response.write('{')],
])('an answer that %s is %s', async (_, code, reply) => {
  const client = await clientOf((_request, response) => reply(response), { maxBytes: 1000 })
  const timeoutMs = code === 'ETIMEDOUT' ? 200 : undefined
  await expect(client.request({ path: '/', timeoutMs })).rejects.toMatchObject({ code })
})

test('when a kept connection turns out closed, a read is sent again and a write is not', async () => {
  const used = new Set()
  const client = await clientOf(({ socket }, response) => {
    if (used.has(socket)) socket.destroy()
    else response.end(String(used.add(socket).size))
  })
  expect(jsonOf(await client.request({ path: '/' }))).toBe(1)
  expect(jsonOf(await client.request({ path: '/' }))).toBe(2)
  await expect(client.request({ method: 'POST', path: '/' })).rejects.toMatchObject({ code: 'ECONNRESET' })
})
