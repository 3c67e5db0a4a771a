// The import rules of docs/architecture.md. Type-only and lazy imports count too.
import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'

const root = fileURLToPath(new URL('../..', import.meta.url))
const LAYERS = ['commands/', 'src/features/', 'src/core/', 'src/lib/']

const files = ['commands', 'src'].flatMap((top) =>
  readdirSync(join(root, top), { recursive: true })
    .filter((path) => path.endsWith('.ts') && !path.endsWith('.d.ts'))
    .map((path) => join(top, path)),
)

const imports = files.flatMap((from) =>
  [...readFileSync(join(root, from), 'utf8').matchAll(/(?:from|import)\s*(\()?\s*'(\.[^']*)\.js'/g)].map(
    ([, lazy, path]) => ({ from, to: join(dirname(from), `${path}.ts`), lazy: lazy !== undefined }),
  ),
)

const layerOf = (file) => LAYERS.findIndex((layer) => file.startsWith(layer))
const featureOf = (file) => /^src\/features\/([^/]+)\//.exec(file)?.[1]
const isIndex = (file) => file === `src/features/${featureOf(file)}/index.ts`

/** The first circle found, as a list of files. */
function findCircle(edges) {
  const cleared = new Set()
  const search = (file, path) => {
    if (path.includes(file)) return [...path.slice(path.indexOf(file)), file]
    if (cleared.has(file)) return undefined
    for (const { to } of edges.filter(({ from }) => from === file)) {
      const circle = search(to, [...path, file])
      if (circle) return circle
    }
    cleared.add(file)
  }
  return edges.map(({ from }) => search(from, [])).find(Boolean)
}

test('every source file is in a layer, and every import was resolved', () => {
  expect(files.filter((file) => layerOf(file) < 0)).toEqual([])
  expect(imports.filter(({ to }) => !files.includes(to))).toEqual([])
  expect(imports).toContainEqual({ from: 'commands/demo.ts', to: 'src/features/demo/index.ts', lazy: false })
  expect(imports.some(({ lazy }) => lazy)).toBe(true)
})

test('imports point downward', () => {
  expect(imports.filter(({ from, to }) => layerOf(to) < layerOf(from))).toEqual([])
})

test('a feature is imported from outside through its index.ts, and only from outside', () => {
  const intoFeatures = imports.filter(({ to }) => featureOf(to))
  expect(intoFeatures.filter(({ from, to }) => isIndex(to) === (featureOf(from) === featureOf(to)))).toEqual([])
})

// The bundler would then load the whole feature for every command that uses any of it.
test('no index.ts is imported lazily', () => {
  expect(imports.filter(({ to, lazy }) => lazy && isIndex(to))).toEqual([])
})

test('neither files nor features import each other in a circle', () => {
  const edge = (from, to) => ({ from, to })
  expect(findCircle([edge('a', 'b'), edge('b', 'c'), edge('c', 'b')])).toEqual(['b', 'c', 'b'])
  expect(findCircle(imports)).toBeUndefined()
  const features = imports.map(({ from, to }) => edge(featureOf(from), featureOf(to)))
  expect(findCircle(features.filter(({ from, to }) => from && to && from !== to))).toBeUndefined()
})
