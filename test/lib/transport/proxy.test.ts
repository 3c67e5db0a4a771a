import { once } from 'node:events'
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import ssh2 from 'ssh2'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { parseProxyChoice } from '../../../src/lib/transport/proxy.js'
import { scratch } from '../../support/cli.js'
import { startProxy } from '../../support/proxy.js'
import { keygen } from './keygen.js'

const credentials = { user: 'corp\\me', password: 'p@ss: %$"\\' }
const [hostKey, userKey] = [keygen('ecdsa'), keygen('ecdsa')]
const hosts = { 'node.test': '127.0.0.1', 'gate.test': '127.0.0.1', '192.0.2.7': '127.0.0.1' }
const forwards = []
let sshd: ssh2.Server
let port = 0
let config = ''

// One server plays every host: whatever it is asked to forward leads back to itself.
beforeAll(async () => {
  sshd = new ssh2.Server({ hostKeys: [readFileSync(hostKey.path)] }, (client) => {
    client.on('error', () => {})
    client.on('authentication', (login) => (login.method === 'publickey' ? login.accept() : login.reject()))
    client.on('tcpip', (accept, _reject, { destIP }) => {
      forwards.push(destIP)
      const [channel, onward] = [accept(), connect(port, '127.0.0.1')]
      pipeline(channel, onward, channel, () => onward.destroy())
    })
  })
  await once(sshd.listen(0, '127.0.0.1'), 'listening')
  port = sshd.address().port
})
afterAll(() => void sshd.close())

// OpenSSH finds its configuration by the password database, so an `ssh` in front of it names the test's.
beforeEach(() => {
  const home = scratch()
  mkdirSync(join(home, '.ssh'))
  config = join(home, '.ssh/config')
  const known = join(home, '.ssh/known_hosts')
  const names = ['node.test', 'gate.test', 'inner.test', '192.0.2.7', '127.0.0.1']
  writeFileSync(known, names.map((name) => `[${name}]:${port} ${hostKey.key}\n`).join(''))
  writeFileSync(config, `User root\nPort ${port}\nIdentityFile ${userKey.path}\nUserKnownHostsFile ${known}\n`)
  const wrapper = `echo "$*" >>${home}/arguments\nPATH='${process.env.PATH}' ; real=$(command -v ssh); PATH=${home}:$PATH\nexec "$real" -F ${config} "$@"`
  writeFileSync(join(home, 'ssh'), `#!/bin/sh\n${wrapper}\n`, { mode: 0o755 })
  const cleared = ['SSH_AUTH_SOCK', 'CERTLET_SSH_PROXY', 'HTTPS_PROXY', 'HTTP_PROXY', 'NO_PROXY']
  for (const name of cleared.flatMap((upper) => [upper, upper.toLowerCase()])) vi.stubEnv(name, '')
  vi.stubEnv('HOME', home)
  vi.stubEnv('PATH', `${home}:${process.env.PATH}`)
  forwards.length = 0
  return () => vi.unstubAllEnvs()
})

async function started(options) {
  const proxy = await startProxy({ hosts, ...options })
  onTestFinished(() => proxy.close())
  const withLogin = ({ user, password } = credentials) =>
    proxy.url.replace('//', `//${encodeURIComponent(user)}:${encodeURIComponent(password)}@`)
  return { ...proxy, withLogin }
}

function reacher(choice, { via = 'ssh', ...options } = {}) {
  const sshProxy = choice && parseProxyChoice(choice, 'the proxy')
  const connector = createConnector({ timeoutMs: 60_000, acceptNewHostKey: false, sshProxy, ...options })
  onTestFinished(() => connector.close())
  return (target = 'node.test', more = {}) => connector.connect({ via, target, ...more }, undefined)
}

const codes = (reach, count) =>
  Promise.all(
    Array.from({ length: count }, () =>
      reach().then(
        () => 'ok',
        ({ code }) => code,
      ),
    ),
  )

describe.each(['ssh', 'openssh'])('--via %s', (via) => {
  test("reaches a name that only the proxy knows, and never takes the proxy's address for the node's", async () => {
    const proxy = await started({ credentials })
    const reach = reacher(proxy.withLogin(), { via })
    expect(await reach()).toMatchObject({ host: 'node.test', address: undefined, direct: false, identity: hostKey.key })
    expect(await reach('192.0.2.7')).toMatchObject({ address: '192.0.2.7', direct: false })
    expect(proxy.seen).toEqual([`node.test:${port}`, `192.0.2.7:${port}`])
    if (via === 'openssh')
      expect(readFileSync(join(process.env.HOME, 'arguments'), 'utf8')).not.toMatch(/corp|p(@|%40)ss/)
  })

  test("checks the host key by the node's name, although the proxy's address is a known host", async () => {
    const proxy = await started({ hosts: { 'stranger.test': '127.0.0.1' } })
    await expect(reacher(proxy.url, { via })('stranger.test')).rejects.toMatchObject({ code: 'unknown-host-key' })
  })

  test('sends only the first hop through the proxy', async () => {
    const proxy = await started()
    appendFileSync(config, 'Host node.test\nProxyJump gate.test,inner.test\n')
    const reach = reacher(proxy.url, { via })
    await reach()
    await reach('192.0.2.7', { bastion: 'gate.test' })
    expect(new Set(proxy.seen)).toEqual(new Set([`gate.test:${port}`]))
    expect(forwards).toEqual(['inner.test', 'node.test', '192.0.2.7'])
  })

  test('tries a wrong password once, however many nodes there are', async () => {
    const proxy = await started({ credentials })
    const reach = reacher(proxy.withLogin({ user: 'me', password: 'hunter2' }), { via })
    expect(await codes(reach, 5)).toEqual(Array(5).fill('proxy-credentials'))
    const { message, hint } = await reach().catch((error) => error)
    expect(message).toContain('refused the user name or password')
    expect(message + hint).not.toContain('hunter2')
    expect(proxy.seen).toHaveLength(1)
  })
})

test("a ProxyCommand of the user's own is left to do its work", async () => {
  const proxy = await started()
  appendFileSync(config, 'Host node.test\nProxyCommand ssh -W %h:%p 127.0.0.1\n')
  await reacher(proxy.url, { via: 'openssh' })()
  expect([proxy.seen, forwards]).toEqual([[], ['node.test']])
})

test('loopback is dialled directly', async () => {
  const proxy = await started()
  expect(await reacher(proxy.url)('127.0.0.1')).toMatchObject({ direct: true, address: '127.0.0.1' })
  expect(proxy.seen).toEqual([])
})

test('"env" follows HTTPS_PROXY and NO_PROXY', async () => {
  const proxy = await started({ credentials })
  vi.stubEnv('HTTPS_PROXY', proxy.withLogin())
  vi.stubEnv('NO_PROXY', '.inside.test,10.0.0.0/8')
  await reacher('env')()
  const connector = createConnector({ sshProxy: 'env' })
  const targets = ['a.inside.test', '10.1.2.3', 'a.outside.test', 'fd00::1']
  const proxied = await Promise.all(targets.map((target) => connector.isProxied({ via: 'ssh', target })))
  expect(proxied).toEqual([false, false, true, true])
})

test('HTTPS_PROXY alone steers nothing, but a failed dial points to the flag', async () => {
  vi.stubEnv('HTTPS_PROXY', (await started()).url)
  expect(await createConnector({}).isProxied({ via: 'ssh', target: 'node.test' })).toBe(false)
  const silent = createServer(() => {}).unref()
  await once(silent.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void silent.close())
  const hint = (choice) =>
    reacher(choice, { timeoutMs: 50 })('127.0.0.1', { port: silent.address().port }).catch((error) => error.hint)
  expect(await hint(undefined)).toContain('--ssh-proxy env')
  expect(await hint('none')).not.toContain('--ssh-proxy')

  vi.stubEnv('HTTPS_PROXY', '')
  const underCron = reacher('env', { timeoutMs: 50 })('127.0.0.1', { port: silent.address().port })
  await expect(underCron).rejects.toThrow('as HTTPS_PROXY is not set')
})

test('takes credentials from a variable only if it names the same proxy', async () => {
  const [proxy, other] = [await started({ credentials }), await started({ credentials })]
  vi.stubEnv('HTTP_PROXY', proxy.withLogin())
  await reacher(proxy.url)()
  await expect(reacher(other.url)()).rejects.toThrow('wants a user name and password')
})

test('asks once after a 407, and not at all if the folder has credentials or the proxy wants none', async () => {
  const [proxy, open] = [await started({ credentials }), await started()]
  const prompter = { text: vi.fn(async () => credentials.user), secret: vi.fn(async () => credentials.password) }
  const storedCredentials = vi.fn(async () => credentials)
  await reacher(open.url, { prompter, storedCredentials })()
  expect(storedCredentials).not.toHaveBeenCalled()
  await reacher(proxy.url, { prompter, storedCredentials })()
  expect(prompter.secret).not.toHaveBeenCalled()
  expect(await codes(reacher(proxy.url, { prompter }), 3)).toEqual(['ok', 'ok', 'ok'])
  expect([prompter.text.mock.calls.length, prompter.secret.mock.calls.length]).toEqual([1, 1])
})

test('tells a forbidden port from a node that is down, and goes on to the next', async () => {
  const reach = reacher((await started({ forbidden: ['gate.test'] })).url)
  const [forbidden, down, up] = await Promise.all(
    ['gate.test', 'down.test', 'node.test'].map((target) => reach(target).catch((error) => error)),
  )
  expect(forbidden).toMatchObject({ code: 'proxy-refused', hint: expect.stringMatching(/SSL_ports.*ConnectPort/) })
  expect(down).toMatchObject({ code: 'unreachable', message: expect.stringContaining('down.test') })
  expect(up.identity).toBe(hostKey.key)
})
