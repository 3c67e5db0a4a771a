import { appendFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { scaffoldFolder } from '../../../src/core/folder/scaffold.js'
import { initialised, scratch, snapshot } from '../../support/cli.js'

const NODES = 'version: 1\n# nodes\nnodes:\n  - name: a\n    target: 127.0.0.1\n    port: 1\n'
const LATIN_1 = Buffer.concat([Buffer.from(NODES), Buffer.from('# Jürgen\n', 'latin1')])

const certlet = await initialised()
const path = join(certlet.dir, 'certlet.yaml')
const hosts = join(scratch(), 'hosts')
writeFileSync(path, LATIN_1)
writeFileSync(hosts, 'b\n')

test.each([
  `node import ${hosts}`,
  `node import ${hosts} --dry-run`,
  'node edit a --user ops --dry-run',
  'node edit a --managed-by signer',
  'node remove a --dry-run',
  'node bootstrap b --target 127.0.0.1 --port 2',
  'proxy set --https-proxy http://u:p@127.0.0.1:1',
  'token create b',
])('%s names the line that it would lose, and changes nothing', async (command) => {
  const before = snapshot(certlet.dir)
  const error = { code: 'bad-config', message: expect.stringContaining('certlet.yaml, line 7: this is not UTF-8') }
  expect(await certlet.json(command)).toMatchObject({ exitCode: 2, error })
  expect(snapshot(certlet.dir)).toEqual(before)
  expect(readFileSync(path)).toEqual(LATIN_1)
})

test('such a file still opens, and no setting is written to it', async () => {
  const folder = ClusterFolder.open(certlet.dir)
  await folder.editNodes((nodes) => [...nodes])
  await expect(folder.setSetting('keyType', 'p256')).rejects.toThrow('line 7')
})

test.each([
  ['utf8', '# Jürgen \uFFFD\n'],
  ['utf16le', '# Jürgen\n'],
])('%s is rewritten with all its letters', async (encoding, comment) => {
  const dir = scratch()
  writeFileSync(join(dir, 'certlet.yaml'), Buffer.from(`\uFEFF${NODES}${comment}`, encoding))
  await ClusterFolder.open(dir).setSetting('keyType', 'p256')
  expect(readFileSync(join(dir, 'certlet.yaml'), 'utf8')).toContain(comment)
})

test.each([
  ['identity', 'nodes:\n  - {name: a, identity: ~/.ssh/jürgen}'],
  ['user', 'nodes:\n  - {name: a, user: jürgen}'],
  ['target', 'nodes:\n  - {name: a, via: qga, target: /run/ü.qga}'],
  ['pkiDir', 'settings:\n  pkiDir: /srv/schlüssel'],
  ['restartCommand', 'settings:\n  restartCommand: /opt/ü/restart'],
  ['admitInterfaces', 'settings:\n  sans: {admitInterfaces: [brücke]}'],
  ['caFile', 'settings:\n  proxy: {httpsProxy: "http://p:1", caFile: ü.crt}'],
])('a Latin-1 value of %s is refused by line and name, and is read as UTF-8', (key, yaml) => {
  const dir = scratch()
  const openAs = (encoding) => {
    writeFileSync(join(dir, 'certlet.yaml'), `version: 1\n${yaml}\n`, encoding)
    return ClusterFolder.open(dir)
  }
  expect(() => openAs('latin1')).toThrow(new RegExp(`certlet.yaml, line 3: ${key} ".*" is not UTF-8`))
  expect(JSON.stringify([openAs('utf8').nodes, openAs('utf8').settings])).toContain('ü')
})

test('damaged UTF-16 is not rewritten', async () => {
  const dir = scratch()
  writeFileSync(join(dir, 'certlet.yaml'), Buffer.from(`\uFEFF${NODES}# half of a pair: \uD83D\n`, 'utf16le'))
  await expect(ClusterFolder.open(dir).setSetting('keyType', 'p256')).rejects.toThrow('line 7')
})

test.each(['.gitignore', '.gitattributes'])('%s keeps its own bytes when lines are added', (name) => {
  const [dir, own] = [scratch(), Buffer.from('# Jürgen\r\nentwürfe/', 'latin1')]
  appendFileSync(join(dir, name), own)
  scaffoldFolder(dir)
  const bytes = readFileSync(join(dir, name))
  expect(bytes.subarray(0, own.length)).toEqual(own)
  expect(bytes.subarray(own.length).toString()).toMatch(/^\n\n# certlet/)
})
