import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import ts from 'typescript'
import { expect, test } from 'vitest'

const root = fileURLToPath(new URL('../..', import.meta.url))
const LAYERS = [
  'commands',
  'src/ui',
  'src/sandbox',
  'src/server',
  'src/agent',
  'src/operations',
  'src/rollout',
  'src/node',
  'src/authority',
  'src/cluster',
  'src/transport',
  'src/kube',
  'src/net',
  'src/x509',
  'src',
]

const files = ['commands', 'src'].flatMap((top) =>
  readdirSync(join(root, top), { recursive: true })
    .filter((path) => path.endsWith('.ts'))
    .map((path) => join(top, path)),
)
const layerOf = (file) => LAYERS.indexOf(/^(commands|src\/[^/]+(?=\/)|src)/.exec(file)?.[0])
const importsOf = (file) =>
  ts.preProcessFile(readFileSync(join(root, file), 'utf8')).importedFiles.map(({ fileName }) => fileName)

test('every source file belongs to a layer', () => {
  expect(files.filter((file) => layerOf(file) < 0)).toEqual([])
})

test('imports point down the list of layers', () => {
  const edges = files.flatMap((file) =>
    importsOf(file)
      .filter((path) => path.startsWith('.'))
      .map((path) => [file, join(dirname(file), path)]),
  )
  expect(edges).toContainEqual(['commands/demo.ts', 'src/sandbox/sandbox.js'])
  expect(edges.filter(([from, to]) => layerOf(to) < layerOf(from))).toEqual([])
})
