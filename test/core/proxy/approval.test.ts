import { execFileSync } from 'node:child_process'
import { chmodSync, existsSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { withFolderProxy } from '../../../src/core/proxy/connector-options.js'
import { proxyCredentials } from '../../../src/core/proxy/credentials.js'
import { setProxy } from '../../../src/features/proxy/settings/set.js'
import { base64, startApiServer } from '../../support/api-server.js'
import { cli, scratch } from '../../support/cli.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxied-cluster.js'
import { startProxy } from '../../support/proxy.js'
import { folderWith, read } from '../folder/support.js'

const LOGIN = { user: 'ops', password: 'hunter2' }
const httpsProxy = 'https://proxy.example.com:3128'
const REFUSED = { code: 'proxy-host-changed', exitCode: 2 }
const loginOf = (dir, how = {}) => proxyCredentials(ClusterFolder.open(dir), { timeoutMs: 60_000, ...how })
const edit = (dir, from, to, file = 'certlet.yaml') => writeFileSync(join(dir, file), read(dir, file).replace(from, to))
const byHand = (source) =>
  folderWith(`version: 1\nsettings:\n  proxy: { httpsProxy: "${httpsProxy}", credentials: ${source} }\n`).dir

afterEach(() => vi.unstubAllEnvs())

async function withVariable() {
  vi.stubEnv('LOGIN', 'ops:hunter2')
  vi.stubEnv('OTHER', 'root:database')
  const { dir } = folderWith()
  await setProxy(dir, { httpsProxy, credentialsEnv: 'LOGIN' })
  return dir
}

test.each([
  ['host', 'proxy.example.com', 'other.example.com'],
  ['port', '3128', '8080'],
  ['scheme', 'https://proxy', 'http://proxy'],
  ['second proxy', /^( +)httpsProxy/m, '$1httpProxy: other.example.com:3128\n$&'],
  ['source', 'LOGIN', 'OTHER'],
])('an edited %s gets no credentials until the operator says so', async (_, from, to) => {
  const dir = await withVariable()
  edit(dir, from, to)
  await expect(loginOf(dir)).rejects.toMatchObject(REFUSED)
  await setProxy(dir, { noProxy: ['a.example'] })
  await expect(loginOf(dir)).rejects.toMatchObject(REFUSED)
  await setProxy(dir, { keepCredentials: true })
  expect(await loginOf(dir)).toBeDefined()
})

test('stored credentials do not follow an edit from https:// to http://', async () => {
  const { dir } = folderWith()
  await setProxy(dir, { httpsProxy, username: 'ops', prompter: { secret: async () => 'hunter2' } })
  edit(dir, 'https://proxy', 'http://proxy')
  await expect(loginOf(dir)).rejects.toMatchObject(REFUSED)
  // As in a folder from before there were approvals.
  rmSync(join(dir, 'proxy/approval.json'))
  expect(await loginOf(dir)).toEqual(LOGIN)
})

test('proxy set takes them to a new port, and to a new host only on request', async () => {
  const dir = await withVariable()
  await setProxy(dir, { httpsProxy: 'proxy.example.com:8080' })
  expect(await loginOf(dir)).toEqual(LOGIN)
  await expect(setProxy(dir, { httpsProxy: 'other:3128' })).rejects.toMatchObject(REFUSED)
})

test("an edited host gets neither the overriding variable, for the nodes or for SSH, nor a new password's", async () => {
  const { dir } = folderWith()
  const prompter = { secret: async () => 'stored' }
  await setProxy(dir, { httpsProxy, username: 'ops', prompter })
  edit(dir, 'proxy.example.com', 'other')
  await expect(setProxy(dir, { passwordStdin: true, prompter })).rejects.toThrow('no user for that password at other')
  vi.stubEnv('CERTLET_PROXY_CREDENTIALS', 'ops:hunter2')
  await expect(loginOf(dir)).rejects.toMatchObject(REFUSED)
  const { storedCredentials } = withFolderProxy(ClusterFolder.open(dir), { timeoutMs: 60_000 })
  await expect(storedCredentials(new URL('https://other:3128'))).rejects.toMatchObject(REFUSED)
})

test('a source that names its proxy needs no approval, and follows no edit', async () => {
  const file = join(scratch(), 'login')
  writeFileSync(file, 'https://ops:hunter2@proxy.example.com:3128\n')
  const data = { username: base64('ops'), password: base64('hunter2'), proxy: base64(httpsProxy) }
  const api = await startApiServer({
    objects: { '/api/v1/namespaces/ops/secrets/login': { metadata: { name: 'login' }, data } },
  })
  const kube = { kubeconfig: api.kubeconfig(), timeoutMs: 60_000 }
  for (const dir of [byHand(`{ file: ${file} }`), byHand('{ secret: ops/login }')]) {
    writeClusterRecord(dir, { uid: api.uid, apiEndpoint: '127.0.0.1', serviceRanges: [] })
    expect(await loginOf(dir, { kube })).toEqual(LOGIN)
    edit(dir, 'proxy.example.com', 'other')
    await expect(loginOf(dir, { kube })).rejects.toMatchObject(REFUSED)
  }
})

test("a Secret is not read from the shell's cluster in a folder that is bound to none", async () => {
  const api = await startApiServer()
  vi.stubEnv('KUBECONFIG', api.kubeconfig())
  await expect(loginOf(byHand('{ secret: ops/login }'))).rejects.toThrow('bound to no cluster')
})

test('an approval from a newer certlet is refused', async () => {
  const dir = await withVariable()
  chmodSync(join(dir, 'proxy/approval.json'), 0o600)
  edit(dir, '"version": 1', '"version": 2', 'proxy/approval.json')
  chmodSync(join(dir, 'proxy/approval.json'), 0o400)
  await expect(loginOf(dir)).rejects.toMatchObject({ code: 'newer-format' })
})

test('a fresh clone serves the proxy that the nodes have, and no commit sends the password elsewhere', async () => {
  const { certlet, node, proxy, credentials, box } = await behindProxy(1)
  const other = await startProxy()
  onTestFinished(() => other.close())
  const env = { LOGIN: `ops:${PASSWORD}` }
  await certlet.ok(`proxy set --https-proxy ${proxy.url} --credentials-env LOGIN`, env)
  await certlet.ok('proxy apply', env)
  const git = (line) => execFileSync('git', `-c user.name=a -c user.email=a@b ${line}`.split(' '), { cwd: certlet.dir })
  const clone = () => {
    const dir = scratch()
    for (const line of ['init -q', 'add -A', 'commit -qm next', `clone -q . ${dir}`]) git(line)
    return cli({ dir, env: { HOME: box.home, LOGIN: 'ops:the-next' } })
  }
  credentials.password = 'the-next'
  const first = clone()
  await first.ok('proxy apply')
  expect([passwordOf(node, 'kubelet'), existsSync(join(first.dir, 'proxy/approval.json'))]).toEqual(['the-next', false])
  expect(await first.json('proxy apply --dry-run', { LOGIN: 'root:database' })).toMatchObject({ exitCode: 2 })

  // Someone else's approval, forced into the commit.
  await certlet.ok(`proxy set --https-proxy ${other.url} --keep-credentials`)
  git('add -f proxy')
  expect(await clone().json('proxy apply --dry-run')).toMatchObject({ exitCode: 2, error: { code: REFUSED.code } })
  expect(other.seen).toEqual([])
})
