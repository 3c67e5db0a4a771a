import { truncateSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { stringify } from 'yaml'
import { FORMATS } from '../../../../src/features/nodes/inventory/model.js'
import { parseInventory, readInventory } from '../../../../src/features/nodes/inventory/read.js'
import { InputError } from '../../../../src/lib/errors.js'
import { decodeText } from '../../../../src/lib/text.js'
import { scratch } from '../../../support/cli.js'
import { CONTROL_PLANE, kubeList, kubeNode, LAYERED_INI, LAYERED_YAML, read, SAMPLES, writeFiles } from './samples.js'

const SEEDED = { seed: 20_260_101, numRuns: 300 }

function refusalOf(text, options = {}) {
  try {
    parseInventory(text, 'hosts', options)
  } catch (error) {
    expect(error).toBeInstanceOf(InputError)
    return error
  }
  throw new Error('it was accepted')
}

const saving = fc.record({
  lineEnd: fc.constantFrom('\n', '\r\n', '\r', ' \n', '\n\n'),
  bom: fc.constantFrom('', '\uFEFF'),
  encoding: fc.constantFrom('utf8', 'utf16le', 'utf16be'),
  above: fc.constantFrom('', '\n\n', '# Nodes, by name: "all"\n'),
})

test.each(Object.entries(SAMPLES))('%s gives the same nodes however it is saved', (format, [text, nodes]) => {
  expect(read(text)).toEqual(nodes)
  const check = ({ lineEnd, bom, encoding, above }) => {
    const saved =
      (encoding === 'utf8' ? bom : '\uFEFF') + ((format.includes('JSON') ? '' : above) + text).replaceAll('\n', lineEnd)
    const bytes = Buffer.from(saved, encoding === 'utf8' ? 'utf8' : 'utf16le')
    expect(read(decodeText(encoding === 'utf16be' ? bytes.swap16() : bytes))).toEqual(nodes)
  }
  fc.assert(fc.property(saving, check), { ...SEEDED, numRuns: 25 })
})

test.each([
  'sep=;\nNodes; "spring\n;;\n Name ;TARGET;Role;Port;Extra SANs\n# old\nA;192.0.2.1;Control Plane;22.0;"x.example; y.example"\n;;\n',
  'extra_sans\trole\thost\tname\tport\nx.example y.example\tmaster\t192.0.2.1\ta\t22\n',
  'name,target,role,port,extraSans\na,192.0.2.1,,22,x.example\nname,target,role,port,extraSans\na,n/a,master,,y.example\n',
])('a spreadsheet: %j', (text) => {
  const extraSans = ['x.example', 'y.example']
  expect(read(text)).toEqual({ a: { target: '192.0.2.1', role: 'control-plane', port: 22, extraSans } })
})

test.each(['name\na\nb', 'Title\n\nTarget\na\nb', 'node/a\nnode/b # new', '["a", "b"]', '- a\n- b', 'a\nb\nA.'])(
  'names alone: %j',
  (text) => expect(Object.keys(read(text))).toEqual(['a', 'b']),
)

test.each([
  '; hostname\n; name, ip, user\n[g]\na',
  'a columns=rack,name,user',
  'a # spare, host',
  'all:\n  hosts:\n    a:\n      columns: [rack, name, user, x]',
])('words of a header elsewhere do not make it CSV: %j', (text) => expect(read(text)).toEqual({ a: {} }))

test('Nodes come as a List, a NodeList, an array, one Node or several documents', () => {
  const items = [kubeNode('a', '192.0.2.1', CONTROL_PLANE), kubeNode('b', '192.0.2.2')]
  const nodeList = { kind: 'NodeList', apiVersion: 'v1', items: items.map(({ kind: _, ...rest }) => rest) }
  const texts = [
    JSON.stringify(nodeList),
    JSON.stringify(items),
    items.map((item) => JSON.stringify(item, null, 2)).join('\n'),
    stringify(nodeList),
    stringify(items),
    items.map((item) => `---\n${stringify(item)}`).join(''),
  ]
  const both = { a: { target: '192.0.2.1', role: 'control-plane' }, b: { target: '192.0.2.2', role: 'worker' } }
  for (const text of texts) expect(read(text), text).toEqual(both)
  expect(read(stringify(items[1]))).toEqual({ b: { target: '192.0.2.2' } })
})

test.each([
  ['a ansible_host=192.0.2.1\n[g]\na ansible_host=192.0.2.2', /line 3: .*another in hosts, line 1/],
  ['a ansible_host=192.0.2.1\nA ansible_host=192.0.2.2', /line 2: a has the target/],
  ['all:\n  hosts:\n    a: {ansible_host: x}\n    a: {ansible_host: y}', /line 4: .*line 3/],
  ['name,target\na,x\n\nA,y', /line 4: a has the target "y" here, and "x" in hosts, line 2/],
  ['[g]\na ansible_host={{ hunter2 }}', /line 2: ansible_host of "a" is an unresolved/],
  ['all:\n  hosts:\n    a:\n      ansible_host: {{ hunter2 }}', /line 4: ansible_host of "a" is an unresolved/],
  ['[g]\nansible_password=hunter2', /line 2: expected a host, and found a variable/],
  ['[g]\na password=x hunter2', /line 2: .*not NAME=VALUE/],
  ['[g]\na password="hunter2', /line 2: a quote is not closed/],
  ['all:\n  vars:\n    password: hunter2: x\n', /line 3: bad YAML/],
  ['{\n"all": {"vars": {\n"password": hunter2}}}', /bad JSON/],
  ['{"items": [\n', /line 2: the JSON is cut short/],
  ['[g]\na\n[gg:vars]\nansible_user=x', /line 3: the group "gg" has no section/],
  ['[a:children]\nb\n[b:children]\na', /is its own descendant/],
  ['[g]\nw[3:1]', /line 2: the range/],
  ['[g]\na ansible_host=$(id)', /line 2: ansible_host .* is not a host/],
  ['[g]\na ansible_user=-oProxyCommand=x', /line 2: ansible_user .* is not a user/],
  ['name,port\na,70000', /line 2: port "70000"/],
  ['name,extraSans\na,x.example,y.example', /line 2: the row has more cells/],
  ['name,target\na,x\n"b,y\nc,z\n', /line 3: a quote is not closed/],
  ['a 192.0.2.1', /line 1: the line holds more than a host/],
  ['a\n<<<<<<< ours\nb', /line 2: a merge conflict/],
  [stringify(kubeList({ kind: 'Pod', metadata: { name: 'a' } })), /line 3: a "Pod" is not a Node/],
  [JSON.stringify({ ...kubeList(kubeNode('a', '192.0.2.1')), metadata: { continue: 'x' } }), /one page/],
  ['plugin: aws_ec2\n', /inventory plugin/],
  ['[kube_node]\n# a\n', /has no hosts/],
  ['[etcd]\na\n', /has no hosts .* a \(etcd only\)/],
  [JSON.stringify(kubeList()), /has no hosts/],
  ['', /has no hosts/],
])('refuses %j', (text, cause) => {
  const { message, hint } = refusalOf(text)
  expect(message).toMatch(cause)
  expect(message + hint).not.toContain('hunter2')
})

const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('\n')

test.each([
  ['a range', '[g]\nw[1:999999999999]'],
  ['ranges within ranges', 'w[1:999][1:999][1:999]'],
  ['one host too many', 'w[1:50000]\nx'],
  ['aliases', `a0: &a0 [x]\n${times(12, (n) => `a${n + 1}: &a${n + 1} [${`*a${n},`.repeat(9)}]`)}`],
  ['nested YAML', `a: ${'['.repeat(100_000)}`],
  ['nested JSON', '{"a":'.repeat(100_000)],
  ['nested groups', `${times(10_000, (n) => `[g${n + 1}:children]\ng${n}`)}\n[g0]\na`],
  ['long YAML', `a: ${'x'.repeat(9_000_000)}`],
  ['a long line', 'x'.repeat(100_000)],
])('refuses past a limit: %s', (_, text) => {
  expect(refusalOf(text).code).toBe('inventory-too-large')
})

test('refuses a file past 256 MiB without reading it', async () => {
  const path = join(writeFiles(scratch(), { hosts: '' }), 'hosts')
  truncateSync(path, 256 * 1024 * 1024 + 1)
  await expect(readInventory(path)).rejects.toThrow('256 MiB')
})

test('--format overrules what is detected', () => {
  expect(Object.keys(read('name\na', { format: 'list' }))).toEqual(['name', 'a'])
})

test('damaged text gives nodes or an InputError, in any format', () => {
  const samples = [...Object.values(SAMPLES).map(([text]) => text), LAYERED_INI, LAYERED_YAML]
  const splinters = [...'[]{}:,;"\'\\#=&*!|\t\n -@\u001b', '{{', '<<: ', '\n---\n', '__proto__', 'null', '[1:3]']
  const damage = fc.tuple(
    fc.nat(2000),
    fc.nat(12),
    fc.oneof(fc.constantFrom(...splinters), fc.string({ maxLength: 6 })),
  )
  const format = fc.option(fc.constantFrom(...FORMATS), { nil: undefined, freq: 2 })
  const check = (sample, damages, format) => {
    let text = sample
    for (const [offset, length, insert] of damages) {
      const start = offset % (text.length + 1)
      text = text.slice(0, start) + insert + text.slice(start + length)
    }
    try {
      for (const { name } of parseInventory(text, 'hosts', { format }).nodes) expect(name).toMatch(/^[\w.:-]+$/)
    } catch (error) {
      if (!(error instanceof InputError)) throw error
      expect(error.message).toMatch(/^hosts\P{Cc}+$/u)
    }
  }
  const input = [fc.constantFrom(...samples), fc.array(damage, { minLength: 1, maxLength: 4 }), format]
  fc.assert(fc.property(...input, check), { ...SEEDED, numRuns: 1500 })
})

test.each(['IP', 'Host', 'address', 'node', '# Nodes\n\n"IP Address"'])('a lone %j on top is a header', (header) => {
  expect(Object.keys(read(`${header}\n192.0.2.1\n192.0.2.2\n`))).toEqual(['192.0.2.1', '192.0.2.2'])
})

test.each(['a\nnode', 'node\n[g]\na', '- node\n- a'])('elsewhere it is a host: %j', (text) => {
  expect(Object.keys(read(text)).sort()).toEqual(['a', 'node'])
})

test("a row may hold kubectl's roles, and end in a comment outside quotes", () => {
  const text = 'name,role,user\na,"control-plane,etcd,master",ops  # first\nb,worker,  # second\nc # third\n'
  expect(read(text)).toEqual({ a: { role: 'control-plane', user: 'ops' }, b: { role: 'worker' }, c: {} })
  expect(refusalOf('name,user\na,"ops # first"').message).toMatch(/line 2: user/)
  expect(refusalOf('name,role\na,etcd').message).toMatch(/line 2: role/)
})
