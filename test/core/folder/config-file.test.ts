import { readdirSync, truncateSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { checkNode } from '../../../src/core/folder/config/schema.js'
import { parseRole } from '../../../src/core/folder/config/values.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { folderWith, scratch, spec, thrown } from './support.js'

const nodes = (lines) => `version: 1\nnodes:\n  - name: a\n${lines.replace(/^/gm, '    ')}\n`
const settings = (line) => `version: 1\nsettings:\n  ${line}\n`

test('a folder without certlet.yaml points at pki init, and stays empty', () => {
  const dir = scratch()
  const error = thrown(() => ClusterFolder.open(dir))
  expect([error.exitCode, readdirSync(dir)]).toEqual([2, []])
  expect(error.hint).toContain('certlet pki init')
})

test("a node's settings lie over the cluster's, and those over the defaults", () => {
  const folder = folderWith(
    `${nodes('kubeletPort: 1')}settings: {kubeletPort: 2, pkiDir: /p/, certificateLifetime: 1h}`,
  )
  expect(folder.settingsOf(folder.find('A'))).toEqual({
    pkiDir: '/p',
    apiServerPkiDir: '/etc/kubernetes/pki',
    kubeletPort: 1,
    restartCommand: 'systemctl restart kubelet',
  })
  expect(folder.settings).toMatchObject({ certificateLifetimeMs: 3_600_000, keyType: 'p256', sans: { admit: [] } })
})

test.each([
  ['~/.ssh/id', () => join(homedir(), '.ssh/id')],
  ['keys/id', (dir) => join(dir, 'keys/id')],
  ['/keys/id', () => '/keys/id'],
])('identity %s is made absolute', (identity, expected) => {
  const folder = folderWith(nodes(`identity: ${identity}`))
  expect(folder.endpointOf(folder.nodes[0]).identity).toBe(expected(folder.dir))
})

test.each([
  ['user: no', { user: 'no' }],
  ['user: 010', { user: '010' }],
  ['user: null', { user: 'null' }],
  ['user:', {}],
  ['user: alice@corp.example', { user: 'alice@corp.example' }],
  ['target: My_Alias', { target: 'My_Alias' }],
  ['target: "[fd00::5]"', { target: 'fd00::5' }],
  ['role: Master', { role: 'control-plane' }],
  ['port: "2222"\nsudo: no', { port: 2222, sudo: false }],
  ['bastion: admin@[fd00::1]:22', { bastion: 'admin@[fd00::1]:22' }],
  ['extraSans: A.Example.com., 2001:DB8:0::1,,a.example.com', { extraSans: ['a.example.com', '2001:db8::1'] }],
  ['extraSans: [null, true]', { extraSans: ['null', 'true'] }],
  ['<<: {user: x, port: 1}\nport: 2', { user: 'x', port: 2 }],
])('reads %j', (lines, expected) => {
  expect(folderWith(nodes(lines)).nodes).toStrictEqual([spec('a', expected)])
})

test.each(['1e3', 'null', 'no', 'true', 'constructor', '__proto__'])('the name %s is text', (name) => {
  expect(folderWith(`version: 1\nnodes:\n- name: ${name}\n`).find(name)).toEqual(spec(name))
})

const bomb = Array.from({ length: 12 }, (_, n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`)}]`).join('\n')

test.each([
  ['', 1, 'version is missing'],
  ['version: one', 1, '"one"'],
  ['# c\nversion: 2\nfuture: 1', 2, 'Upgrade certlet'],
  ['- a', 1, 'must be a mapping, not a list'],
  ['version: 1\n---\nversion: 1', 2, 'second document'],
  ['version: 1\nnodes:\n\t- name: a', 3, 'bad YAML'],
  ['version: 1\n<<<<<<< HEAD\n', 2, 'merge conflict'],
  ['version: 1\nnodes:\n  - a', 3, '- name: NAME'],
  ['version: 1\nnodes:\n  - nmae: a', 3, 'Did you mean name?'],
  ['version: 1\nnodes:\n  - user: a', 3, 'name is missing'],
  ['version: 1\nnodes:\n  - name: 010', 3, '"010"'],
  ['version: 1\nkeyType: p256', 2, 'belongs under "settings"'],
  ['version: 1\nnodes:\n  - name: a\n  - name: A', 4, 'already on line 3'],
  [`version: 1\na0: &a0 x\n${bomb}`, 9, 'aliases expand'],
  [`version: 1\nnodes: ${'['.repeat(50)}${']'.repeat(50)}`, 2, 'nested too deeply'],
  ['version: 1\nnodes: &a [*a]', 2, 'no anchor'],
  [nodes('name: b'), 4, '"name" is set twice'],
  [nodes('__proto__: {user: x}'), 4, 'unknown key "__proto__"'],
  [nodes('extra-sans: [b]'), 4, 'Did you mean extraSans?'],
  [nodes('extraSans:\n  - 10.0.0.256'), 4, '"10.0.0.256"'],
  [nodes('extraSans:\n  - *.example.com'), 5, 'in quotes'],
  [nodes('port: 65536'), 4, '"65536"'],
  [nodes('port: 1e3'), 4, '"1e3"'],
  [nodes('sudo: maybe'), 4, 'true or false'],
  [nodes('role: wroker'), 4, 'Did you mean worker?'],
  [nodes('target: [fd00::5]'), 4, 'in quotes'],
  [nodes('pkiDir: pki'), 4, 'absolute'],
  [nodes('pkiDir: "/a\\e[2J"'), 4, '"/a\\x1b[2J"'],
  [settings('certificateLifetime: 90'), 3, 'a number and a unit'],
  [settings('sans:\n    exclude:\n      - 10.0.0.0/8\n      - 10.0.0.0/33'), 6, '"10.0.0.0/33"'],
])('refuses %j', (text, line, words) => {
  const error = thrown(() => folderWith(text))
  expect(error.exitCode).toBe(2)
  expect(error.message).toContain(`certlet.yaml, line ${line}: `)
  expect(`${error.message} ${error.hint}`).toContain(words)
})

test('an oversized file is refused unread', () => {
  const { dir } = folderWith()
  truncateSync(join(dir, 'certlet.yaml'), 17 * 1024 * 1024)
  expect(thrown(() => ClusterFolder.open(dir)).code).toBe('config-too-large')
})

test.each([
  ['a BOM', (text) => `\ufeff${text}`],
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
  ['no last line end', (text) => text.trimEnd()],
  ['document markers', (text) => `---\n${text}...\n`],
])('a file saved with %s is read and edited', async (_, save) => {
  const folder = folderWith(save(nodes('port: 22')))
  await folder.editNodes((list) => [...list, spec('b')])
  expect(ClusterFolder.open(folder.dir).nodes).toEqual([spec('a', { port: 22 }), spec('b')])
})

const unsafe = ['-oProxyCommand=x', 'a b', '$(id)', 'a;b', 'a`b', "a'b", 'a%h', '']
test.each([
  ...['target', 'user', 'bastion', 'bastionUser'].flatMap((key) => unsafe.map((value) => [key, value])),
  ['target', '10.0.0.256'],
  ['target', 'a:22'],
  ['target', 'root@a'],
  ['bastion', 'a:0'],
  ['bastion', 'u@-a'],
  ['port', 0],
  ['pkiDir', '/'],
])('checkNode names the bad %s %j', (key, value) => {
  const error = thrown(() => checkNode(spec('a', { [key]: value })))
  expect(error.exitCode).toBe(2)
  expect(error.message).toContain(`"${value}"`)
})

test('values from flags come back as the file would give them', () => {
  expect(checkNode(spec('A.', { target: 'a', user: undefined }))).toStrictEqual(spec('a'))
  expect(['master', 'worker'].map(parseRole)).toEqual(['control-plane', 'worker'])
})
