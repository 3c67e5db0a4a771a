import { execFileSync } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { Duplex, PassThrough } from 'node:stream'
import { createServer as createTlsServer } from 'node:tls'
import { expect, onTestFinished, test } from 'vitest'
import { dial, withTimeout } from '../../../src/lib/net/dial.js'
import { servedChain } from '../../../src/lib/net/handshake.js'
import { scratch } from '../../support/cli.js'

function selfSigned(name) {
  const dir = scratch()
  const line = `req -x509 -newkey rsa:2048 -nodes -subj /CN=${name} -keyout key -out cert`
  execFileSync('openssl', line.split(' '), { cwd: dir, stdio: 'ignore' })
  return { key: readFileSync(join(dir, 'key'), 'utf8'), cert: readFileSync(join(dir, 'cert'), 'utf8') }
}

async function listening(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return server.address().port
}

const pairs = ['leaf', 'unrelated', 'another'].map(selfSigned)
const der = ({ cert }) => new X509Certificate(cert).raw

test.each(['TLSv1.2', 'TLSv1.3'])('%s: returns all that was sent, with no SNI, session or certificate', async (tls) => {
  const cert = pairs.map((pair) => pair.cert).join('')
  const options = { key: pairs[0].key, cert, requestCert: true, rejectUnauthorized: false, maxVersion: tls }
  const server = createTlsServer(options)
  const port = await listening(server)
  for (const wrap of [(socket) => socket, (socket) => Duplex.from({ readable: socket, writable: socket })]) {
    const seen = new Promise((resolve) =>
      server.once('secureConnection', (peer) => {
        peer.on('error', () => {})
        resolve([peer.servername, peer.isSessionReused(), peer.getPeerX509Certificate()])
      }),
    )
    const stream = wrap(await dial('localhost', port, 60_000))
    expect(await servedChain(stream, 60_000)).toEqual(pairs.map(der))
    expect(stream.destroyed).toBe(true)
    expect(await seen).toEqual([false, false, undefined])
  }
})

test.each([
  ['hangs up', (socket) => socket.destroy()],
  ['speaks something else', (socket) => socket.on('error', () => {}).end('SSH-2.0-OpenSSH\r\n')],
])('fails, and closes the stream, if the server %s', async (_what, serve) => {
  const socket = await dial('127.0.0.1', await listening(createServer(serve)), 60_000)
  await expect(servedChain(socket, 60_000)).rejects.not.toMatchObject({ code: 'ETIMEDOUT' })
  expect(socket.destroyed).toBe(true)
})

test('gives up on a silent stream', async () => {
  const stream = Duplex.from({ readable: new PassThrough(), writable: new PassThrough() })
  await expect(servedChain(stream, 50)).rejects.toMatchObject({ code: 'ETIMEDOUT' })
  expect(stream.destroyed).toBe(true)
})

test("a refused dial keeps the system's code", async () => {
  const server = createServer()
  const port = await listening(server)
  server.close()
  await expect(dial('127.0.0.1', port, 60_000)).rejects.toMatchObject({ code: 'ECONNREFUSED' })
})

test('a timeout too long for a timer does not fire at once', async () => {
  expect(await withTimeout(new Promise((resolve) => setTimeout(resolve, 20, 'done')), 2 ** 40)).toBe('done')
})
