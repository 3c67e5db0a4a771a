import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { folderWith, read, scratch, spec, writers } from './support.js'

const KEPT = `# head
version:    1   # aligned

nodes:
# control planes
-   name: 'CP-1'     # rack 4
    role: master

# workers
- name: W1
  # about the user
  user: old
  port: 22 # moved
  extraSans:
    - A.Example.com # the VIP
    - b.example.com
- {name: w2}
# the end
settings: { keyType: P384 }
`
const change = (name, patch) => (nodes) => nodes.map((node) => (node.name === name ? { ...node, ...patch } : node))

test.each([
  ['an added node', (nodes) => [...nodes, spec('new')], '# the end', '- name: new\n# the end'],
  ['a changed value', change('w1', { port: 2222 }), '22 #', '2222 #'],
  ['a cleared value', change('w1', { user: undefined }), '  user: old\n', ''],
  ['a changed list', change('w1', { extraSans: ['a.example.com', 'c'] }), 'b.example.com', 'c'],
  ['a flow entry', change('w2', { sudo: false }), 'w2}', 'w2, sudo: false}'],
  ['a removed node', (nodes) => nodes.filter(({ name }) => name !== 'w1'), /- name: W1[^{]*/, '- '],
])('%s is all that differs', async (_, edit, before, after) => {
  const folder = folderWith(KEPT)
  await folder.editNodes(edit)
  expect(read(folder.dir)).toBe(KEPT.replace(before, after))
})

test('an edit that changes nothing, or is refused, writes nothing', async () => {
  const folder = folderWith(KEPT)
  const inode = () => statSync(join(folder.dir, 'certlet.yaml')).ino
  const before = inode()
  await folder.editNodes(change('w1', { bastion: undefined, extraSans: ['A.example.com', 'b.example.com'] }))
  await expect(folder.editNodes((nodes) => [...nodes, spec('W1')])).rejects.toMatchObject({ code: 'duplicate-node' })
  await expect(folder.editNodes(change('w1', { user: '-x' }))).rejects.toMatchObject({ exitCode: 2 })
  expect([inode(), read(folder.dir), folder.find('w1').user]).toEqual([before, KEPT, 'old'])
})

test('a node that is commented out stays when the entry above it goes', async () => {
  const folder = folderWith('version: 1\nnodes:\n- name: a\n  # - name: b\n')
  await folder.editNodes(() => [])
  expect(read(folder.dir)).toBe('version: 1\nnodes:\n  # - name: b\n')
})

test('CRLF is kept', async () => {
  const folder = folderWith('version: 1\r\nnodes: []\r\n')
  await folder.editNodes(() => [spec('a')])
  expect(read(folder.dir)).toBe('version: 1\r\nnodes:\r\n  - name: a\r\n')
})

test('anchors survive an edit, and an edit that would spread through one is refused', async () => {
  const text = 'version: 1\nnodes:\n  - &base\n    name: a\n    role: master\n  - <<: *base\n    name: b\n'
  const folder = folderWith(text)
  for (const edit of [change('a', { port: 1 }), (nodes) => nodes.slice(1)])
    await expect(folder.editNodes(edit)).rejects.toThrow('YAML anchor')
  await folder.editNodes(change('b', { role: 'worker' }))
  expect(read(folder.dir)).toBe(`${text}    role: worker\n`)
})

const LAYOUTS = [
  KEPT,
  '# head\nversion: 1',
  'version: 1\nnodes: # head',
  'version: 1\nnodes: ~ # head\nsettings:\n',
  'nodes:\n  # head\nversion: 1\n',
  'nodes:\n  []\n# head\nversion: 1\n',
  '  version: 1\n  nodes: [] # head\n',
  '# head\n{"version": 1, "nodes": [{"name": "w1"}]}',
  'version: 1\nnodes: [{name: w1}, {name: w2}] # head\n',
  'version: 1\nnodes:\n    # head\n    -\n      name: w1\n      restartCommand: |\n        a # b\n\n\n    - name: w2',
  'version: 1\nnodes: # head\n  - name: w1\n    extraSans: A, b\n    user:\n  - extraSans: []\n    name: w2\n...\n',
]
const anyNode = fc
  .record(
    {
      name: fc.constantFrom('w1', 'w2', 'cp-1', 'no', '1e3', 'null', '10.0.0.1', '::1', 'fd00::'),
      role: fc.constantFrom('worker', 'control-plane'),
      user: fc.constantFrom('root', '010', 'on', 'CORP\\a'),
      port: fc.integer({ min: 1, max: 65535 }),
      sudo: fc.boolean(),
      identity: fc.constantFrom('~', '~/id', '#id'),
      bastion: fc.constantFrom('[::1]:22', 'a@b'),
      extraSans: fc.subarray(['a.example.com', '*.example.com', 'fd00::', 'true', 'null']),
      restartCommand: fc.string().map((text) => text.trim() || 'true'),
    },
    { requiredKeys: ['name'] },
  )
  .map((node) => spec(node.name, node))
const anyList = fc.uniqueArray(anyNode, { selector: ({ name }) => name, maxLength: 4 })

test('whatever is written is read back, and the comments stay', async () => {
  const dir = scratch()
  const roundTrip = async (layout, lists) => {
    const folder = folderWith(layout, dir)
    for (const list of lists) {
      await folder.editNodes(() => list)
      expect([folder.nodes, ClusterFolder.open(dir).nodes]).toEqual([list, list])
      expect((parse(read(dir)).nodes ?? []).map(({ name }) => name.toLowerCase())).toEqual(list.map(({ name }) => name))
      for (const comment of layout.match(/# (head|workers|control planes|the end)/g))
        expect(read(dir)).toContain(comment)
    }
  }
  const lists = fc.array(anyList, { minLength: 1, maxLength: 3 })
  await fc.assert(fc.asyncProperty(fc.constantFrom(...LAYOUTS), lists, roundTrip), { seed: 1, numRuns: 200 })
})

test('an edit may write the memory while another write waits for the lock', async () => {
  const folder = folderWith()
  const editing = folder.editNodes(async () => {
    await folder.state.update('a', { pin: 'p' })
    await folder.state.update('b', { pin: 'p' })
    return [spec('a')]
  })
  await Promise.all([editing, folder.state.update('b', { pin: 'p' })])
  const again = ClusterFolder.open(folder.dir)
  expect([again.nodes, again.state.get('a'), again.state.get('b')]).toEqual([[spec('a')], { pin: 'p' }, { pin: 'p' }])
})

test('six processes at once lose nothing', async () => {
  const { dir } = folderWith()
  const names = Array.from({ length: 6 }, (_, index) => `n${index}`)
  const start = writers()
  const running = names.map((name) => start('bootstrap', dir, name))
  await Promise.all(running.map(({ ready }) => ready))
  for (const { child } of running) child.stdin.end()
  expect(await Promise.all(running.map(({ exit }) => exit))).toEqual(names.map(() => 0))

  const folder = ClusterFolder.open(dir)
  expect(folder.nodes.map(({ name }) => name).sort()).toEqual(names)
  expect([...folder.ledger.issuers()].sort()).toEqual(names)
  for (const name of names)
    expect(folder.state.get(name)).toEqual({ pin: `pin of ${name}`, address: 'a199', holdsCaKey: true })
  expect(read(dir, 'state/nodes.jsonl').split('\n').length).toBeLessThan(6 * 200)
  expect(readdirSync(dir).sort()).toEqual(['certlet.yaml', 'state'])
})
