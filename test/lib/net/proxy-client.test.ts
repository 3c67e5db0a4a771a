import { once } from 'node:events'
import { createServer } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { inspect } from 'node:util'
import { describe, expect, onTestFinished, test } from 'vitest'
import { parseProxy, proxyText } from '../../../src/lib/net/proxy.js'
import { ProxyClient } from '../../../src/lib/net/proxy-client.js'
import { startProxy } from '../../support/proxy.js'

const credentials = { user: 'ops', password: 'p@ss:w%rd $"\\' }
const LIMIT = 60_000
const dialThrough = (proxy, ...target) => new ProxyClient(proxy).tunnel(...target)
let logins = 0

async function listen(serve) {
  const server = createServer((socket) => serve(socket.on('error', () => undefined)))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return server.address().port
}

/** A proxy that gives these answers, one to each message, and hangs up with the last. */
async function scripted(scheme, ...answers) {
  const heard = []
  const port = await listen((socket) =>
    socket.on('data', (message) => {
      const turn = heard.push(message)
      socket[turn === answers.length ? 'end' : 'write'](Buffer.from(answers[turn - 1] ?? '', 'latin1'))
    }),
  )
  // A refusal is remembered for the whole process, and a port may come up twice.
  return {
    url: new URL(`${scheme}://127.0.0.1:${port}`),
    credentials: { user: `u${logins++}`, password: 's3cret' },
    heard,
  }
}

describe('CONNECT', () => {
  test('carries both ways, with an awkward password', async () => {
    const port = await listen((socket) => socket.once('data', (data) => socket.end(`got ${data}`)))
    const proxy = await startProxy({ credentials, hosts: { 'node.test': '127.0.0.1' } })
    onTestFinished(proxy.close)
    const parsed = parseProxy(proxyText({ url: new URL(proxy.url), credentials }), 'it')
    const socket = await dialThrough(parsed, 'node.test', port, LIMIT)
    socket.write('hello')
    expect(await text(socket)).toBe('got hello')
    expect(proxy.seen).toEqual([`node.test:${port}`])
  })

  test.each(['\r\n', '\n'])('keeps a banner that comes with the answer (%j)', async (end) => {
    const proxy = await scripted('http', `HTTP/1.0 200 OK${end}Via: x${end}${end}SSH-2.0-x\r\n`)
    const socket = await dialThrough(proxy, '2001:db8::1', 22, LIMIT)
    expect(String((await once(socket, 'data'))[0])).toBe('SSH-2.0-x\r\n')
    expect(String(proxy.heard[0])).toMatch(/^CONNECT \[2001:db8::1\]:22 HTTP\/1.1\r\nhost: \[2001:db8::1\]:22\r\n/)
  })

  test.each([
    ['HTTP/1.1 407 pw\r\n\r\n', 'proxy-credentials', 'refused the user name or password (HTTP 407)'],
    ['HTTP/1.0 401 pw\r\n\r\n', 'proxy-credentials', 'refused the user name or password (HTTP 401)'],
    ['HTTP/1.1 403 pw\r\n\r\n', 'proxy-refused', 'does not allow connections to node.test:22 (HTTP 403)'],
    ['HTTP/1.1 503 pw\r\n\r\n', 'proxy-upstream', 'could not reach node.test:22 (HTTP 503)'],
    ['SSH-2.0-x\r\n', 'proxy-unreachable', 'cannot be reached: its answer is not HTTP'],
    ['HTTP/1.1 200 OK\r\n', 'proxy-unreachable', 'cannot be reached: it closed the connection'],
  ])('the answer %j is %s', async (answer, code, problem) => {
    const proxy = await scripted('http', answer)
    const message = `the proxy ${proxy.url.origin} ${problem}`
    await expect(dialThrough(proxy, 'node.test', 22, LIMIT)).rejects.toMatchObject({ code, message })
  })

  test('refuses an answer without end, and gives up on silence', async () => {
    const endless = await scripted('http', `HTTP/1.1 200 OK\r\n${'X: y\r\n'.repeat(20_000)}`)
    await expect(dialThrough(endless, 'node.test', 22, LIMIT)).rejects.toThrow('its headers are too long')
    await expect(dialThrough(await scripted('http'), 'node.test', 22, 50)).rejects.toThrow('no answer within 0.05s')
  })

  test('sends no host that is more than a name', async () => {
    const proxy = await scripted('http')
    await expect(dialThrough(proxy, 'a\r\nX: y', 22, LIMIT)).rejects.toMatchObject({ code: 'host-invalid' })
    expect(proxy.heard).toEqual([])
  })
})

describe('SOCKS5', () => {
  test.each([
    ['a.test', '0306612e74657374', '\x01\0\0\0\0'],
    ['192.0.2.1', '01c0000201', '\x03\x02ab'],
    ['2001:db8::1', '0420010db8000000000000000000000001', `\x04${'\0'.repeat(16)}`],
  ])('logs in, asks for %s and keeps the banner', async (host, address, bound) => {
    const proxy = await scripted('socks5', '\x05\x02', '\x01\0', `\x05\0\0${bound}\0\0banner`)
    const socket = await dialThrough(proxy, host, 6443, LIMIT)
    // The system's ssh begins to read only once it has started.
    await sleep(5)
    expect(await text(socket)).toBe('banner')
    const sent = proxy.heard.map((message) => message.toString('hex'))
    const { user } = proxy.credentials
    const login = Buffer.from(`\x01${String.fromCharCode(user.length)}${user}\x06s3cret`).toString('hex')
    expect(sent).toEqual(['05020002', login, `050100${address}192b`])
  })

  test.each([
    [['\x05\x02', '\x01\x01'], 'proxy-credentials'],
    [['\x05\xff'], 'proxy-credentials'],
    [['\x05\0', '\x05\x02\0\x01\0\0\0\0\0\0'], 'proxy-refused'],
    [['\x05\0', '\x05\x05\0\x01\0\0\0\0\0\0'], 'proxy-upstream'],
    [['HTTP/1.1 400 Bad Request\r\n\r\n'], 'proxy-unreachable'],
  ])('the answers %j are %s', async (answers, code) => {
    const error = await dialThrough(await scripted('socks5h', ...answers), 'a.test', 1, LIMIT).catch((error) => error)
    expect(error.code).toBe(code)
    expect(inspect(error, { depth: null })).not.toContain('s3cret')
  })

  test('tells a silent proxy from a silent target', async () => {
    const [silent, waiting] = [await scripted('socks5'), await scripted('socks5', '\x05\0', '', '')]
    const codes = [silent, waiting].map((proxy) => dialThrough(proxy, 'a.test', 1, 300).catch(({ code }) => code))
    expect(await Promise.all(codes)).toEqual(['proxy-unreachable', 'proxy-upstream'])
  })

  test('refuses a password that the protocol cannot carry', async () => {
    const proxy = {
      ...(await scripted('socks5', '\x05\x02', '')),
      credentials: { user: 'u', password: 'é'.repeat(128) },
    }
    await expect(dialThrough(proxy, 'a.test', 1, LIMIT)).rejects.toThrow('more than 255 bytes')
  })
})
