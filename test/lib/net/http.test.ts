import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { inspect } from 'node:util'
import { gzipSync } from 'node:zlib'
import { expect, onTestFinished, test } from 'vitest'
import { HttpClient } from '../../../src/lib/net/http.js'

const jsonOf = ({ body }) => JSON.parse(body)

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
  [
    'is shorter than it says',
    'ECONNRESET',
    ({ socket }) => socket.end('HTTP/1.1 200 OK\r\nContent-Length: 9\r\nConnection: close\r\n\r\n{'),
  ],
  [
    'lacks its last chunk',
    'ECONNRESET',
    (response) => response.setHeader('connection', 'close').write('{', () => response.socket.end()),
  ],
  ['never begins', 'ETIMEDOUT', () => undefined],
  ['never ends', 'ETIMEDOUT', (response) => response.write('{')],
])('an answer that %s is %s', async (_, code, reply) => {
  const client = await clientOf((_request, response) => reply(response), { maxBytes: 1000 })
  const timeoutMs = code === 'ETIMEDOUT' ? 200 : undefined
  await expect(client.request({ path: '/', timeoutMs })).rejects.toMatchObject({ code })
})

test('an answer that is not HTTP is not repeated in the error', async () => {
  const client = await clientOf(({ socket, headers }) => socket.end(`no ${headers.authorization}`))
  const error = await client.request({ path: '/', headers: { authorization: 's3cret' } }).catch((error) => error)
  expect(error.code).toMatch(/^HPE_/)
  expect(inspect(error)).not.toContain('s3cret')
})

test('requests in a row share one connection, and a closed client opens another', async () => {
  const sockets = new Set()
  const client = await clientOf(({ socket }, response) => response.end(String(sockets.add(socket).size)))
  for (const method of ['POST', 'DELETE', 'PUT'])
    expect(jsonOf(await client.request({ method, path: '/', json: {} }))).toBe(1)
  client.close()
  expect(jsonOf(await client.request({ path: '/' }))).toBe(2)
})

test('a stream comes as whole lines, may pass the limit of a body, and ends when its loop is left', async () => {
  const sent = ['aé😀', 'b'.repeat(2000), 'last']
  let closed: unknown
  const client = await clientOf(
    (_request, response) => {
      closed = once(response, 'close')
      // Each byte is a chunk of its own.
      for (const byte of Buffer.from(`${sent.join('\n\n')}\n`)) response.write(Buffer.of(byte))
    },
    { maxBytes: 1000 },
  )
  const read = []
  for await (const line of (await client.request({ path: '/', stream: true })).lines) if (read.push(line) === 3) break
  expect(read).toEqual(sent)
  await closed
})

test('a stream fails when it is aborted or cut', async () => {
  let last: unknown
  const client = await clientOf((_request, response) => {
    last = response
    response.write('a\n')
  })
  const stop = new AbortController()
  const readUntil = async (end) => {
    for await (const _ of (await client.request({ path: '/', stream: true, signal: stop.signal })).lines) end()
  }
  await expect(readUntil(() => last.destroy())).rejects.toMatchObject({ code: 'ECONNRESET' })
  await expect(readUntil(() => stop.abort())).rejects.toMatchObject({ name: 'AbortError' })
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
