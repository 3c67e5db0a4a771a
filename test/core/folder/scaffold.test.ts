import { execFileSync } from 'node:child_process'
import { mkdirSync, readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { scaffoldFolder } from '../../../src/core/folder/scaffold.js'
import { folderWith, issued, read, scratch, spec } from './support.js'

function gitIn(cwd) {
  const env = { PATH: process.env.PATH, HOME: cwd, GIT_CONFIG_NOSYSTEM: '1' }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com']
  return (...words) => execFileSync('git', [...author, ...words], { cwd, env, encoding: 'utf8', stdio: 'pipe' })
}

test('a new folder takes a node, and scaffolding again touches nothing', async () => {
  const dir = join(scratch(), 'new/cluster')
  scaffoldFolder(dir)
  const starter = read(dir)
  await ClusterFolder.open(dir).editNodes(() => [spec('a')])
  expect(read(dir)).toBe(starter.replace('nodes: []', 'nodes:\n  - name: a'))
  const inodes = () => readdirSync(dir).map((name) => statSync(join(dir, name)).ino)
  const before = inodes()
  scaffoldFolder(dir)
  expect(inodes()).toEqual(before)
})

test('the settings in the comments are the defaults', () => {
  const dir = scratch()
  scaffoldFolder(dir)
  expect(folderWith(read(dir).replace(/^ {2}# /gm, '  ')).settings).toEqual(folderWith().settings)
})

test('the file points editors at a schema that describes every key of a node', () => {
  const dir = scratch()
  scaffoldFolder(dir)
  const schema = JSON.parse(read(dir, /\$schema=(.*)/.exec(read(dir))[1]))
  const node = schema.properties.nodes.anyOf[0].items
  expect(node).toMatchObject({ required: ['name'], additionalProperties: false })
  expect(node.properties).toMatchObject({
    port: { maximum: 65535 },
    role: { enum: expect.arrayContaining(['master']) },
  })
  for (const property of Object.values(node.properties)) expect(property.description).toMatch(/\w/)
})

test('in a skuba folder, git takes no secret, lock or temporary file', () => {
  const dir = scratch()
  for (const folder of ['pki/etcd', '.certlet.lock']) mkdirSync(join(dir, folder), { recursive: true })
  const secrets = [
    'admin.conf',
    'a.token',
    'pki/kubelet-ca.key',
    'pki/etcd/ca.key',
    'pki/.a.key.1.tmp',
    '.certlet.lock/1',
    'mine',
  ]
  for (const name of [...secrets, 'pki/kubelet-ca.crt']) writeFileSync(join(dir, name), 'x')
  writeFileSync(join(dir, '.gitignore'), 'mine')
  scaffoldFolder(dir)
  const git = gitIn(dir)
  git('init')
  expect(git('ls-files', '--others', '--exclude-standard').trim().split('\n')).toEqual([
    '.gitattributes',
    '.gitignore',
    'certlet.schema.json',
    'certlet.yaml',
    'pki/kubelet-ca.crt',
  ])
})

test("git merges two operators' state without a conflict", async () => {
  const dir = scratch()
  scaffoldFolder(dir)
  const git = gitIn(dir)
  git('init')
  const work = async (name, patch) => {
    const folder = ClusterFolder.open(dir)
    await folder.state.update('a', patch)
    await folder.ledger.record(issued('a', name))
    git('add', '-A')
    git('commit', '-m', name)
  }
  await work('base', { pin: 'p' })
  git('branch', 'other')
  await work('ours', { holdsCaKey: true })
  git('checkout', 'other')
  await work('theirs', { address: '192.0.2.1' })
  git('merge', '--no-edit', '-')
  const { state: memory, ledger } = ClusterFolder.open(dir)
  expect(memory.get('a')).toEqual({ pin: 'p', holdsCaKey: true, address: '192.0.2.1' })
  expect(ledger.issuers()).toEqual(new Set(['base', 'ours', 'theirs']))
})
