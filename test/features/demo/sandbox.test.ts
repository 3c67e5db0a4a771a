import { existsSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import ssh2 from 'ssh2'
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { newSshKey } from '../../../src/features/demo/ssh-key.js'
import { startSandbox } from '../../support/sandbox.js'

let box: Awaited<ReturnType<typeof startSandbox>>
let node: (typeof box.nodes)[number]
let other: typeof node
beforeEach(async () => {
  box = await startSandbox(2)
  ;[node, other] = box.nodes
})
afterEach(() => box.close())

const ssh = (args, input = '') =>
  execa('ssh', ['-F', join(box.home, '.ssh/config'), '-oBatchMode=yes', '-oIdentityAgent=none', ...args], {
    input,
    reject: false,
  })
const run = (script) => ssh([node.name, 'sh'], script)
const output = async (script) => (await run(script)).stdout
const read = (path) => readFileSync(join(node.root, path), 'utf8')
const pid = async () => (await output('systemctl show kubelet -p MainPID')).replace('MainPID=', '')
const eventually = (check) => vi.waitFor(check, { timeout: 60_000 })

describe('the SSH server, judged by OpenSSH', () => {
  test('runs a script from standard input, and returns both streams and the status', async () => {
    const result = await run('echo "$CERTLET_SANDBOX_ROOT"; echo oops >&2; exit 7')
    expect(result).toMatchObject({ stdout: node.root, stderr: 'oops', exitCode: 7 })
    expect([node.commands, other.commands]).toEqual([1, 0])
  })

  test('returns output that is larger than the SSH window', async () => {
    const text = 'x'.repeat(5_000_000)
    expect((await ssh([node.name, 'cat'], text)).stdout.length).toBe(text.length)
  })

  test('lets in only root, with the key of this sandbox', async () => {
    expect((await ssh([`ops@${node.name}`, 'true'])).stderr).toContain('Permission denied')
    writeFileSync(join(box.home, '.ssh/id_ed25519'), newSshKey().private)
    expect((await run('true')).stderr).toContain('Permission denied')
    expect(node.commands).toBe(0)
  })

  test('forwards to its own kubelet alone', async () => {
    const forward = (port) => ssh(['-W', `127.0.0.1:${port}`, node.name])
    expect((await forward(node.kubeletPort)).exitCode).toBe(0)
    expect((await forward(other.kubeletPort)).stderr).toContain('open failed')
    await node.stop()
    expect((await forward(node.kubeletPort)).stderr).toContain('open failed')
  })

  test('goes down, comes back on the same port, and can change its host key', async () => {
    await node.sshdDown()
    expect((await run('true')).stderr).toContain('Connection refused')
    await node.sshdUp()
    expect((await run('true')).exitCode).toBe(0)
    node.newHostKey()
    expect((await run('true')).stderr).toContain('Host key verification failed')
  })

  test('drops a connection before a command runs, or while it runs on', async () => {
    node.dropAtCommand(1, 'before')
    node.dropAtCommand(2)
    expect((await run('touch first')).exitCode).toBe(255)
    expect((await run('touch second')).exitCode).toBe(255)
    await eventually(() => expect(existsSync(join(node.root, 'second'))).toBe(true))
    expect(await output('ls first second')).toBe('second')
  })

  test('makes only keys that ssh2 can read', () => {
    const keys = Array.from({ length: 1000 }, () => ssh2.utils.parseKey(newSshKey().private))
    expect(keys.filter((key) => key instanceof Error)).toEqual([])
  })
})

describe('the kubelet', () => {
  const files = ['kubelet.crt', 'kubelet.key']
  const take = (names) => {
    for (const name of names) writeFileSync(join(node.pkiDir, name), readFileSync(join(other.pkiDir, name)))
  }
  const remove = (names) => {
    for (const name of names) rmSync(join(node.pkiDir, name))
  }
  const servedName = async () => (await node.served())?.subjectAltName

  test('signs its own pair, and reads another only at a restart', async () => {
    const own = await node.served()
    expect(own.verify(own.publicKey)).toBe(true)
    take(files)
    expect(await servedName()).toBe('DNS:node-1')
    await run('systemctl restart kubelet')
    expect([await servedName(), node.restarts]).toEqual(['DNS:node-2', 1])
  })

  test.each([
    ['a mismatched pair', () => take(['kubelet.key'])],
    ['one file alone', () => remove(['kubelet.key'])],
    [
      'dangling links',
      () => {
        remove(files)
        for (const name of files) symlinkSync('nowhere', join(node.pkiDir, name))
      },
    ],
  ])('exits on %s, though the restart succeeds', async (_, spoil) => {
    spoil()
    expect((await run('systemctl restart kubelet')).exitCode).toBe(0)
    expect([await node.served(), await pid()]).toEqual([undefined, '0'])
    expect(read('proc/net/tcp')).not.toContain(' 0A ')
  })

  test('shows in /proc, newer than its configuration', async () => {
    const first = await pid()
    expect(read(`proc/${first}/cmdline`)).toBe('/usr/bin/kubelet\0--config=/var/lib/kubelet/config.yaml\0')
    expect(read('proc/net/tcp')).toContain(`:${node.kubeletPort.toString(16).toUpperCase()} 00000000:0000 0A`)
    const started = Number(/btime (\d+)/.exec(read('proc/stat'))[1]) + read(`proc/${first}/stat`).split(' ')[21] / 100
    expect(started * 1000).toBeGreaterThan(statSync(join(node.root, 'var/lib/kubelet/config.yaml')).mtimeMs)
    await node.restart()
    expect(await pid()).not.toBe(first)
    expect(existsSync(join(node.root, 'proc', first))).toBe(false)
  })

  test('runs its old binary until a restart', async () => {
    await node.setVersion('v1.35.0', { restart: false })
    const running = async () => output(`proc/${await pid()}/exe --version`)
    expect(await running()).toBe('Kubernetes v1.34.3')
    await node.restart()
    expect(await running()).toBe('Kubernetes v1.35.0')
  })

  test('can be made to refuse a new pair, or to ignore it', async () => {
    take(files)
    node.keepOldPair()
    await node.restart()
    expect(await servedName()).toBe('DNS:node-1')
    node.refuseNewPairs()
    await node.restart()
    expect(await servedName()).toBeUndefined()
    node.refuseNewPairs(false)
    await node.restart()
    expect(await servedName()).toBe('DNS:node-2')
  })
})

test('a node can have other addresses, another time and no openssl', async () => {
  expect(await output('ip -o addr show')).toContain(`2: eth0    inet ${node.address}/15 scope global eth0\\`)
  node.setAddresses(['2001:db8::7'])
  node.skewClock(-400 * 86_400)
  node.hideOpenssl()
  expect(await output('ip -o addr show')).toContain('2: eth0    inet6 2001:db8::7/64 scope global \\')
  expect(Math.round((Date.now() / 1000 - Number(await output('date +%s'))) / 86_400)).toBe(400)
  expect(await output('command -v openssl || echo none')).toBe('none')
})

test('closing ends its commands and leaves no file', async () => {
  const sleeper = await output('sleep 600 >/dev/null 2>&1 & echo $!')
  await box.close()
  expect(existsSync(box.folder)).toBe(false)
  const state = async () => (await execa('ps', ['-o', 'stat=', '-p', sleeper], { reject: false })).stdout
  await eventually(async () => expect(await state()).toMatch(/^\s*(Z.*)?$/))
})
