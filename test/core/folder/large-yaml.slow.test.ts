import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { parseConfig } from '../../../src/core/folder/config/config-file.js'
import { parseInventory } from '../../../src/features/nodes/inventory/read.js'
import { readKubeconfigFile } from '../../../src/lib/kube/kubeconfig-file.js'
import { cli, initialised, scratch } from '../../support/cli.js'

const MIB = 2 ** 20
const times = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('')

function saved(text) {
  const path = join(scratch(), 'file')
  writeFileSync(path, text)
  return path
}

test.each([
  ['a flat list', '- a\n'.repeat(MIB / 4), /line \d+: .*too many values/],
  ['a list in brackets', `nodes: [${'[],'.repeat(200_000)}]`, /line 1: .*too many values/],
  ['stray brackets', ']'.repeat(MIB), /line 1: .*too many values/],
  ['nested brackets', `\nnodes: ${'['.repeat(50_000)}`, /line 2: .*nested more than 100 deep/],
  ['a flat list after many entries', '- name: a\n'.repeat(5000) + '- a\n'.repeat(100_000), /too many values/],
  ['one huge value', `a: |\n${' b\n'.repeat(MIB)}`, /line \d+: .*larger than 2 MiB/],
  ['too many entries', '- name: a\n'.repeat(100_001), /more than 100,000 named entries/],
])('%s is refused', (_, text, cause) => {
  expect(() => parseConfig('certlet.yaml', text)).toThrow(cause)
})

test.each([
  [`\nusers: ${'['.repeat(50_000)}`, /line 2: .*nested more than 100 deep/],
  ['- name: a\n'.repeat(100_001), /more than 100,000 named entries/],
])('a kubeconfig has the same limits (%#)', async (text, cause) => {
  await expect(readKubeconfigFile(saved(text))).rejects.toThrow(cause)
})

test('16 MiB of values are refused within a small heap', async () => {
  const { dir } = await initialised()
  writeFileSync(join(dir, 'certlet.yaml'), '- a\n'.repeat(4 * MIB))
  const result = await cli({ dir }).json('node list', { NODE_OPTIONS: '--max-old-space-size=150' })
  expect(result).toMatchObject({ exitCode: 2, error: { code: 'bad-config' } })
})

test('the limit grows with the entries, so large real files open', async () => {
  const node = (n) =>
    `  - name: n${n}\n    target: n${n}.example # rack\n    extraSans: [a${n}.example, b${n}.example]\n`
  expect(parseConfig('certlet.yaml', `version: 1\nnodes:\n${times(10_000, node)}`).nodes).toHaveLength(10_000)
  const context = (n) => ({ name: `c${n}`, context: { cluster: 'a', user: 'b', namespace: 'c' } })
  const kubeconfig = JSON.stringify({ contexts: Array.from({ length: 8000 }, (_, n) => context(n)) }, null, 2)
  expect((await readKubeconfigFile(saved(kubeconfig))).contexts).toHaveLength(8000)
})

test('JSON of brackets is refused before it is parsed', () => {
  const brackets = `${'['.repeat(90)}${']'.repeat(90)},`
  expect(() => parseInventory(`{"a": [${brackets.repeat(60_000)}1]}`, 'hosts')).toThrow('5,000,000 lists and objects')
  const dir = scratch()
  mkdirSync(join(dir, 'state'))
  writeFileSync(join(dir, 'state/cluster.json'), `[${brackets.repeat(30_000)}1]`)
  expect(() => readClusterRecord(dir)).toThrow('larger than 4 MiB')
})
