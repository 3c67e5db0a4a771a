import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { expect, onTestFinished, test, vi } from 'vitest'
import { CACHE, CACHE_STAMP, compile, createLoader, nodeBuild, withChecksum } from '../../bin/loader.js'
import { cli, entry, scratch, snapshot } from '../support/cli.js'

const built = fileURLToPath(new URL('../../dist', import.meta.url))

function distOf(files) {
  const dist = scratch()
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dist, name), text)
  return dist
}

const SOURCE = 'module.exports = "source"'

// V8 compares only the source's length, so a cache of other code shows whether the cache was used.
test.each([
  ['is sound', {}, 'cached'],
  ['another Node made', { madeBy: nodeBuild().replace(/\d+$/, '1') }, 'source'],
  ['is for an earlier source', { madeFor: 'module.exports = "before"' }, 'source'],
  ['is damaged', { store: (path, bytes) => writeFileSync(path, bytes.fill(0, 64, bytes.length - 4)) }, 'source'],
  ['is empty', { store: (path) => writeFileSync(path, '') }, 'source'],
  ['lacks the file', { store() {} }, 'source'],
])('with a cache that %s', (_, { madeBy = nodeBuild(), madeFor = SOURCE, store = writeFileSync }, expected) => {
  const dist = distOf({ 'a.cjs': SOURCE })
  const other = compile('other.cjs', 'module.exports = "cached"')
  other.runInThisContext()({})
  mkdirSync(join(dist, CACHE))
  store(join(dist, CACHE, 'a.cjs'), withChecksum(madeFor, other.createCachedData()))
  writeFileSync(join(dist, CACHE_STAMP), madeBy)
  const before = snapshot(dist)
  expect(createLoader(dist)('./a.cjs')).toBe(expected)
  expect(snapshot(dist)).toEqual(before)
})

test("a new process accepts the build's cache", async () => {
  const probe = `const { compile, readerOf } = require(process.argv[1])
    const { source, cache } = readerOf(process.argv[2])('main.cjs')
    compile('main.cjs', source, cache).cachedDataRejected`
  const paths = [join(built, '../bin/loader.js'), built]
  const { stdout } = await execa(process.execPath, ['-p', probe, ...paths], { extendEnv: false })
  expect([readFileSync(join(built, CACHE_STAMP), 'utf8'), stdout]).toEqual([nodeBuild(), 'false'])
})

const CHAIN = {
  'a.cjs': "const b = require.deferred('./b.cjs'); module.exports = { read: () => b.read() }",
  'b.cjs': "const c = require.deferred('./c.cjs'); module.exports = { read: () => c.value }",
  'c.cjs': 'module.exports = { value: 7 }',
}

test('a deferred module is loaded by its first use', () => {
  const dist = distOf(CHAIN)
  const { read } = createLoader(dist)('./a.cjs')
  writeFileSync(join(dist, 'c.cjs'), 'module.exports = { value: 8 }')
  expect(read()).toBe(8)
})

test('a command that runs for long keeps its code when the package is removed', () => {
  vi.useFakeTimers({ toFake: ['setTimeout'] })
  onTestFinished(() => void vi.useRealTimers())
  const dist = distOf(CHAIN)
  const load = createLoader(dist)
  load.deferred('./missing.cjs')
  const { read } = load('./a.cjs')
  vi.runAllTimers()
  for (const name of readdirSync(dist)) rmSync(join(dist, name))
  expect(read()).toBe(7)
})

test("the package loads no plugin from the user's home", async () => {
  const home = scratch()
  const plugins = join(home, '.local/share/certlet')
  mkdirSync(plugins, { recursive: true })
  writeFileSync(join(plugins, 'package.json'), 'oclif would warn that this is not JSON')
  const { exitCode, stdout, stderr } = await cli({ executable: entry, env: { HOME: home } }).run('node list --help')
  expect([exitCode, stdout, stderr]).toEqual([0, expect.stringContaining('--dir=FOLDER'), ''])
})
