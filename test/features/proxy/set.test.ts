import { execFileSync } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { existsSync, mkdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { proxyCredentials } from '../../../src/core/proxy/credentials.js'
import { readFolderCa } from '../../../src/features/proxy/settings/ca.js'
import { setProxy, unsetProxy } from '../../../src/features/proxy/settings/set.js'
import { folderWith, read } from '../../core/folder/support.js'
import { base64, startApiServer } from '../../support/api-server.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const LOGIN = { user: 'CORP\\jörg', password: ' SEKRET@:%41$"\\ ü ' }
const PAIR = `${LOGIN.user}:${LOGIN.password}`
const STORED = 'proxy/credentials.json'
const httpsProxy = 'http://proxy.example.com:3128'
const typing = (password = LOGIN.password) => ({ username: LOGIN.user, prompter: { secret: async () => password } })
const settingsOf = (dir) => ClusterFolder.open(dir).settings
const loginOf = (dir, how = {}) => proxyCredentials(ClusterFolder.open(dir), { timeoutMs: 60_000, ...how })
const unset = (dir, options = {}) => unsetProxy(dir, { all: false, dryRun: false, ...options })
const ca = opensslCertificate({ subject: '/CN=Proxy CA', extensions: CA_EXTENSIONS })

function file(content) {
  const path = join(scratch(), 'file')
  writeFileSync(path, content, { mode: 0o600 })
  return path
}

async function withStored() {
  const { dir } = folderWith()
  await setProxy(dir, { httpsProxy, ...typing(), caFile: file(ca.pem), sshProxy: 'env' })
  return dir
}

afterEach(() => vi.unstubAllEnvs())

test.each([
  ['a prompt', () => typing()],
  ['a URL', () => ({ httpsProxy: `http://${PAIR.replace('%', '%25')}@proxy.example.com:3128` })],
  ['a variable', () => ({ credentialsEnv: 'LOGIN' })],
  ['a file', () => ({ credentialsFile: file(`${PAIR}\n`) })],
  ['a file from Windows', () => ({ credentialsFile: file(Buffer.from(`\uFEFF${PAIR}\r\n\r\n`, 'utf16le')) })],
])('credentials from %s come back whole, and stay out of certlet.yaml', async (_, request) => {
  vi.stubEnv('LOGIN', PAIR)
  const { dir } = folderWith()
  const result = await setProxy(dir, { httpsProxy, ...request() })
  expect(await loginOf(dir)).toEqual(LOGIN)
  expect(read(dir) + JSON.stringify(result)).not.toContain('SEKRET')
  expect(result.notices.join()).toContain('ends with a space')
  vi.stubEnv('CERTLET_PROXY_CREDENTIALS', 'ci:other')
  expect(await loginOf(dir)).toEqual({ user: 'ci', password: 'other' })
})

test("a Secret is read only from the folder's own cluster", async () => {
  const data = { username: base64(`${LOGIN.user}\n`), password: base64(LOGIN.password) }
  const objects = { '/api/v1/namespaces/ops/secrets/login': { metadata: { name: 'login' }, data } }
  const api = await startApiServer({ objects })
  const kube = { kubeconfig: api.kubeconfig(), timeoutMs: 60_000 }
  const { dir } = folderWith()
  writeClusterRecord(dir, { uid: api.uid, apiEndpoint: '127.0.0.1', serviceRanges: [] })
  const { notices } = await setProxy(dir, { httpsProxy, credentialsSecret: 'ops/typo', ...kube })
  expect(notices.join()).toContain('ops/typo does not exist')
  await expect(loginOf(dir, { kube })).rejects.toMatchObject({ code: 'no-proxy-credentials', exitCode: 2 })
  await setProxy(dir, { credentialsSecret: 'ops/login', ...kube })
  expect(await loginOf(dir, { kube })).toEqual(LOGIN)
  api.uid = 'another'
  await expect(loginOf(dir, { kube })).rejects.toMatchObject({ code: 'other-cluster' })
})

test('git takes the CA and not the password, whatever .gitignore says; a clone is told what it lacks', async () => {
  const dir = await withStored()
  writeFileSync(join(dir, '.gitignore'), '*.crt\n!*.json\n')
  const git = (line) => execFileSync('git', line.split(' '), { cwd: dir, encoding: 'utf8' })
  git('init -q')
  expect(git('ls-files --others --exclude-standard proxy')).toBe('proxy/.gitignore\nproxy/ca.crt\n')
  expect(statSync(join(dir, STORED)).mode & 0o777).toBe(0o600)
  rmSync(join(dir, STORED))
  await expect(loginOf(dir)).rejects.toMatchObject({ exitCode: 2, hint: expect.stringContaining('--username') })
  expect(await loginOf(dir, typing(PAIR))).toEqual(LOGIN)
  expect(await setProxy(dir, typing())).toMatchObject({ changed: ['credentials'] })
  expect(await setProxy(dir, typing())).toMatchObject({ changed: [] })
})

test('a password is neither stored in a file that git tracks, nor read from one', async () => {
  const dir = await withStored()
  writeFileSync(join(dir, 'login'), PAIR)
  for (const line of ['init -q', `add -f login ${STORED}`]) execFileSync('git', line.split(' '), { cwd: dir })
  await expect(setProxy(dir, { ...typing('new'), dryRun: true })).rejects.toMatchObject({ code: 'secret-in-git' })
  writeFileSync(join(dir, 'certlet.yaml'), read(dir).replace(STORED, 'login'))
  await expect(loginOf(dir)).rejects.toMatchObject({ code: 'secret-in-git' })
})

test('stored credentials follow a new host only on request', async () => {
  const dir = await withStored()
  await setProxy(dir, { httpsProxy: 'proxy.example.com:8080' })
  await expect(setProxy(dir, { httpProxy: 'other:3128' })).rejects.toMatchObject({ code: 'proxy-host-changed' })
  writeFileSync(join(dir, 'certlet.yaml'), read(dir).replace('proxy.example.com', 'other'))
  await expect(loginOf(dir)).rejects.toThrow('are for proxy.example.com, not for other')
  await setProxy(dir, { keepCredentials: true })
  expect(await loginOf(dir)).toEqual(LOGIN)
  expect(read(dir, STORED)).not.toContain('proxy.example.com')
})

test('a run that stops before certlet.yaml is written leaves the earlier proxy its credentials', async () => {
  const dir = await withStored()
  vi.spyOn(ClusterFolder.prototype, 'editSettings').mockRejectedValueOnce(new Error('the disk is full'))
  await expect(setProxy(dir, { httpsProxy: 'http://u:new@other:3128' })).rejects.toThrow('full')
  expect(await loginOf(dir)).toEqual(LOGIN)
})

test('a damaged store is mended by a new login, and a newer one is refused', async () => {
  const dir = await withStored()
  writeFileSync(join(dir, STORED), '{"version": 2}')
  await expect(setProxy(dir, typing())).rejects.toMatchObject({ code: 'newer-format' })
  writeFileSync(join(dir, STORED), '{"SEKRET')
  await expect(loginOf(dir)).rejects.toThrow('is damaged')
  await setProxy(dir, typing())
  expect(await loginOf(dir)).toEqual(LOGIN)
})

test('one URL: HTTPS alone leaves HTTP direct, HTTP alone serves both, and each can be cleared', async () => {
  const [one, both] = [folderWith().dir, folderWith().dir]
  expect((await setProxy(one, { httpsProxy })).notices.join()).toContain('Plain HTTP goes direct')
  expect(settingsOf(one).proxy).toEqual({ httpsProxy, noProxy: [] })
  await setProxy(both, { httpProxy: httpsProxy })
  expect(settingsOf(both).proxy).toEqual({ httpsProxy, httpProxy: httpsProxy, noProxy: [] })
  expect((await setProxy(both, { httpsProxy: 'none' })).notices.join()).toContain('HTTP still goes through')
  expect(settingsOf(both).proxy).toEqual({ httpProxy: httpsProxy, noProxy: [] })
})

test('a dry run and bad input change nothing', async () => {
  const dir = await withStored()
  const before = snapshot(dir)
  const leaf = opensslCertificate({ subject: '/CN=leaf', issuer: ca, key: ca.key })
  for (const [request, cause] of [
    [{ httpsProxy: 'none' }, 'no URL'],
    [{ httpsProxy: '' }, 'is empty'],
    [{ httpsProxy: 'socks5://h:1080' }, 'not an http://'],
    [{ httpsProxy: 'a:1@h:1', httpProxy: 'a:2@h:1' }, 'different credentials'],
    [{ httpsProxy: 'a:1@h:1', httpProxy: 'other:1' }, 'another host'],
    [{ httpsProxy: 'a:1@h:1', credentialsEnv: 'A' }, 'given twice'],
    [{ sshProxy: 'http://a:1@h:1' }, 'holds credentials'],
    [{ username: 'u' }, 'no terminal'],
    [{ credentialsFile: 'u:p' }, 'names no file'],
    [{ credentialsSecret: 'login' }, 'NAMESPACE/NAME'],
    [{ noProxy: [''] }, 'needs entries'],
    [{ caFile: file(ca.pem + ca.key) }, 'private key'],
    [{ caFile: file(leaf.pem) }, 'holds no CA'],
    [{ caFile: file('x'.repeat(2 ** 20 + 1)) }, '1 MiB'],
  ]) {
    await expect(setProxy(dir, request)).rejects.toMatchObject({ exitCode: 2, message: expect.stringContaining(cause) })
  }
  vi.setSystemTime(Date.now() + 40 * 86_400_000)
  await expect(setProxy(dir, { caFile: file(ca.pem) }).finally(vi.useRealTimers)).rejects.toThrow('expired')
  const dry = await setProxy(dir, { ...typing('new'), caFile: 'none', dryRun: true })
  expect(dry).toMatchObject({ changed: ['caFile', 'credentials'], removed: ['proxy/ca.crt'] })
  expect(await unset(dir, { dryRun: true })).toMatchObject({ removed: [STORED, 'proxy/ca.crt'] })
  expect(snapshot(dir)).toEqual(before)
})

test('the CA may be DER or a bundle, and is a copy', async () => {
  const { dir } = folderWith()
  const der = file(new X509Certificate(ca.pem).raw)
  await setProxy(dir, { httpsProxy, caFile: der })
  rmSync(der)
  expect(readFolderCa(ClusterFolder.open(dir))).toBe(ca.pem)
  const second = opensslCertificate({ subject: '/CN=Second', key: ca.key, extensions: CA_EXTENSIONS })
  await setProxy(dir, { caFile: file(`# ours\n${ca.pem}${second.pem}${ca.pem}`) })
  expect(readFolderCa(ClusterFolder.open(dir))).toBe(ca.pem + second.pem)
})

test("unset takes certlet's own files and leaves the operator's", async () => {
  const dir = await withStored()
  await unset(dir)
  expect(Object.keys(snapshot(join(dir, 'proxy')))).toEqual(['.gitignore'])
  expect(settingsOf(dir).sshProxy).toBe('env')
  expect(await unset(dir)).toMatchObject({ changed: [], removed: [] })

  const own = folderWith().dir
  mkdirSync(join(own, 'proxy'))
  const [caFile, credentialsFile] = [join(own, 'proxy/ca.crt'), file(PAIR)]
  writeFileSync(caFile, ca.pem)
  await expect(setProxy(own, { httpsProxy, caFile: file(ca.pem) })).rejects.toThrow('not written by certlet')
  await setProxy(own, { httpsProxy, caFile, credentialsFile, sshProxy: httpsProxy })
  expect(await unset(own, { all: true })).toMatchObject({ removed: [] })
  expect([existsSync(caFile), existsSync(credentialsFile), settingsOf(own).sshProxy]).toEqual([true, true, undefined])
})

test('only what changes is rewritten, and the schema learns the keys', async () => {
  const yaml = (url, last) =>
    [
      'version: 1',
      'settings:',
      '    keyType: p384   # policy',
      '    # ask the network team',
      '    proxy:',
      '        noProxy:',
      '        - a.com   # the registry',
      '        # the mirror',
      '        - b.com',
      `        - ${last}`,
      `        httpsProxy: ${url}   # since May`,
      '    # kubeletPort: 10250',
      'nodes: [ ]',
      '',
    ].join('\r\n')
  const { dir } = folderWith(yaml('old:3128', 'c.com'))
  await setProxy(dir, { httpsProxy, noProxy: ['a.com,b.com', 'd.com'], credentialsEnv: 'A' })
  await setProxy(dir, { noCredentials: true })
  expect(read(dir)).toBe(yaml(httpsProxy, 'd.com'))
  expect(JSON.parse(read(dir, 'certlet.schema.json'))).toHaveProperty('properties.settings.anyOf.0.properties.proxy')
  await unset(dir)
  expect(read(dir)).toBe(yaml('', '').replace(/ {4}proxy:.*May\r\n/s, ''))
})

test.each([
  'version: 1 # kept',
  'version: 1\nsettings: ~ # kept\n',
  'version: 1\nsettings:\n  proxy:\n  sshProxy:\n  # kept\n',
  'version: 1\nsettings: {proxy: {httpsProxy: old, noProxy: [x]}} # kept\n',
  'version: 1\n# kept\nsettings:\n  proxy:\n    noProxy: x, y\n    httpsProxy: "old"',
  'version: 1\nsettings:\n  proxy:\n    noProxy: [] # kept\n    httpsProxy: old\n',
])('any layout can be set and unset: %j', async (yaml) => {
  const { dir } = folderWith(yaml)
  await setProxy(dir, { httpsProxy, noProxy: ['[::2]:80,fd00::/8,no'], sshProxy: 'env' })
  const proxy = { httpsProxy, noProxy: ['[::2]:80', 'fd00::/8', 'no'] }
  expect(settingsOf(dir)).toMatchObject({ proxy, sshProxy: 'env' })
  expect(read(dir)).toContain('# kept')
  await unset(dir)
  expect(settingsOf(dir).proxy).toBeUndefined()
})

test('an edit that an anchor would spread is refused', async () => {
  const { dir } = folderWith('version: 1\nsettings:\n  proxy:\n    httpsProxy: &p old:1\n  sshProxy: *p\n')
  await expect(setProxy(dir, { httpsProxy })).rejects.toThrow('anchor')
  await expect(unset(dir)).rejects.toThrow('anchor')
})

test('the command takes a password alone from a pipe, and never shows one', async () => {
  const certlet = cli({ dir: await withStored(), env: { DEBUG: '*' } })
  const results = await Promise.all([
    certlet.run('proxy set --password-stdin --no-proxy a.com --no-proxy b.com', {}, { input: ' SEKRET 2 \r\n' }),
    certlet.run('proxy set --password=SEKRET --json', { DEBUG: '1' }),
    certlet.run('proxy set --htps-proxy=http://u:SEKRET@h'),
    certlet.run('proxy set http://u:SEKRET@h'),
  ])
  expect(results.map(({ exitCode }) => exitCode)).toEqual([0, 2, 2, 2])
  expect(results.map(({ stdout, stderr }) => stdout + stderr).join()).not.toContain('SEKRET')
  expect(await loginOf(certlet.dir)).toEqual({ user: LOGIN.user, password: ' SEKRET 2 ' })
  expect(settingsOf(certlet.dir).proxy.noProxy).toEqual(['a.com', 'b.com'])
})
