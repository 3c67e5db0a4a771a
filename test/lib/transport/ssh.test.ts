import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import ssh2 from 'ssh2'
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { scratch } from '../../support/cli.js'
import { newKey } from '../../support/kubelet-csr.js'
import { keygen } from './keygen.js'

const LONG = 60_000
const [hostKey, userKey] = [keygen('ecdsa'), keygen('ecdsa')]

beforeEach(() => {
  vi.stubEnv('HOME', scratch())
  vi.stubEnv('SSH_AUTH_SOCK', '')
  return () => vi.unstubAllEnvs()
})

/** An SSH server on loopback that lets one key in. `admit` may keep a socket from it. */
async function serve({ key = userKey.key, admit = () => true, exec = () => {}, ...options } = {}) {
  const allowed = ssh2.utils.parseKey(key)
  const sshd = new ssh2.Server({ hostKeys: [readFileSync(hostKey.path)] }, (client) => {
    client.on('error', () => {})
    client.on('authentication', (login) => {
      const known = login.method === 'publickey' && login.key.data.equals(allowed.getPublicSSH())
      if (known && (!login.signature || allowed.verify(login.blob, login.signature, login.hashAlgo) === true)) {
        login.accept()
      } else login.reject(['publickey'])
    })
    client.on('session', (accept) => accept().on('exec', (start) => exec(start(), client)))
  })
  const server = createServer((socket) => admit(socket.on('error', () => {})) && sshd.injectSocket(socket))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const connector = createConnector({ timeoutMs: LONG, acceptNewHostKey: false, readOnly: false, ...options })
  onTestFinished(() => connector.close().then(() => void server.close()))
  const endpoint = { via: 'ssh', target: '127.0.0.1', port: server.address().port, user: 'root' }
  return (identity = userKey.path, pin = hostKey.key) => connector.connect({ ...endpoint, identity }, pin)
}

test.each([
  ['ed25519', 'RFC4716'],
  ['ecdsa', 'RFC4716'],
  ['ecdsa', 'PEM'],
  ['ecdsa', 'PKCS8'],
  ['rsa', 'RFC4716'],
  ['rsa', 'PEM'],
  ['rsa', 'PKCS8'],
])('logs in with an %s key saved by ssh-keygen -m %s, with and without a passphrase', async (type, format) => {
  vi.stubEnv('CERTLET_SSH_PASSPHRASE', 'open sesame')
  for (const passphrase of ['', 'open sesame']) {
    const { path, key } = keygen(type, passphrase, '-m', format)
    rmSync(`${path}.pub`)
    writeFileSync(path, `\ufeff${readFileSync(path, 'utf8').replaceAll('\n', '\r\n')}`)
    expect(await (await serve({ key }))(path)).toMatchObject({ identity: hostKey.key, address: '127.0.0.1' })
  }
})

test.each(['P-384', 'P-521'])('logs in with a PKCS#8 key on %s', async (namedCurve) => {
  const path = join(scratch(), 'key')
  const privateKey = newKey('ec', { namedCurve })
  writeFileSync(path, privateKey.export({ type: 'pkcs8', format: 'pem' }), { mode: 0o600 })
  const key = execFileSync('ssh-keygen', ['-yf', path], { encoding: 'utf8' })
  expect((await (await serve({ key }))(path)).direct).toBe(true)
})

test('asks for a passphrase until it is right, once for all nodes, and only for a key that is wanted', async () => {
  const { path, key } = keygen('ecdsa', 'right')
  const secret = vi.fn().mockResolvedValueOnce('wrong').mockResolvedValue('right')
  const connect = await serve({ key, prompter: { secret } })
  await expect(connect(keygen('ecdsa', 'unwanted').path)).rejects.toMatchObject({ code: 'login-refused' })
  await Promise.all([connect(path), connect(path), connect(path)])
  expect(secret).toHaveBeenCalledTimes(2)
})

test('says why a key could not be used', async () => {
  const { path, key } = keygen('ecdsa', 'locked')
  const connect = await serve({ key })
  await expect(connect(path)).rejects.toThrow(/needs a passphrase: set CERTLET_SSH_PASSPHRASE/)
  await expect(connect(`${path}.absent`)).rejects.toMatchObject({ code: 'no-identity', exitCode: 2 })
  for (const [text, reason] of [
    ['sk-ssh-ed25519@openssh.com AAAAGnNrLXNzaC1lZDI1NTE5QG9wZW5zc2guY29t', /FIDO key, which needs --via openssh/],
    ['not a key', /is not a private key/],
  ]) {
    const odd = join(scratch(), 'key')
    writeFileSync(odd, text)
    await expect(connect(odd)).rejects.toThrow(reason)
  }
})

test('refuses another machine', async () => {
  const failure = (await serve())(userKey.path, keygen('ecdsa').key)
  await expect(failure).rejects.toMatchObject({ code: 'other-machine', hint: expect.stringContaining('--replace') })
})

test('dials again when the server hangs up before the login', async () => {
  let dials = 0
  const connect = await serve({ admit: (socket) => ++dials > 2 || !socket.end('Exceeded MaxStartups\r\n') })
  await connect()
  expect(dials).toBe(3)
})

test('a server that never speaks is unreachable', async () => {
  await expect((await serve({ admit: () => false, timeoutMs: 100 }))()).rejects.toMatchObject({ code: 'unreachable' })
})

test('a silent command times out, and a dropped one is a lost connection', async () => {
  const silent = await (await serve())()
  await expect(silent.run(':', 100)).rejects.toMatchObject({ code: 'timeout' })
  const dropped = await (await serve({ exec: (_channel, client) => client.end() }))()
  for (const _ of [1, 2]) await expect(dropped.run(':', LONG)).rejects.toMatchObject({ code: 'connection-lost' })
})

test('closing the connector ends a login that is under way, and refuses later ones', async () => {
  const server = createServer()
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  const connector = createConnector({ timeoutMs: LONG, acceptNewHostKey: false, readOnly: false })
  const endpoint = { via: 'ssh', target: '127.0.0.1', port: server.address().port, identity: userKey.path }
  const failure = connector.connect(endpoint, undefined).catch((error) => error)
  const [socket] = await once(server, 'connection')
  const closed = new Promise((resolve) => socket.resume().on('error', resolve).on('close', resolve))
  await connector.close()
  await closed
  expect(await failure).toMatchObject({ code: 'connection-lost' })
  await expect(connector.connect(endpoint, undefined)).rejects.toMatchObject({ code: 'connection-lost' })
})
