import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { expect, onTestFinished, test, vi } from 'vitest'
import { CACHE, CACHE_STAMP, compile, createLoader, nodeBuild } from '../../bin/loader.js'
import { cli, entry, scratch, snapshot } from '../support/cli.js'

const built = fileURLToPath(new URL('../../dist', import.meta.url))

function distOf(files) {
  const dist = scratch()
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dist, name), text)
  return dist
}

// V8 compares only the source's length, so a cache of other code shows whether the cache was used.
test.each([
  ['this Node', nodeBuild(), 'cached'],
  ['another Node', nodeBuild().replace(/\d+$/, '1'), 'source'],
])('with a cache made by %s', (_, madeBy, expected) => {
  const dist = distOf({ 'a.cjs': 'module.exports = "source"' })
  const other = compile('other.cjs', 'module.exports = "cached"')
  other.runInThisContext()({})
  mkdirSync(join(dist, CACHE))
  writeFileSync(join(dist, CACHE, 'a.cjs'), other.createCachedData())
  writeFileSync(join(dist, CACHE_STAMP), madeBy)
  const before = snapshot(dist)
  expect(createLoader(dist)('./a.cjs')).toBe(expected)
  expect(snapshot(dist)).toEqual(before)
})

test("a new process accepts the build's cache", async () => {
  const probe = `const [loader, file, cache] = process.argv.slice(1)
    require(loader).compile(file, fs.readFileSync(file, 'utf8'), fs.readFileSync(cache)).cachedDataRejected`
  const paths = ['../bin/loader.js', 'main.cjs', `${CACHE}/main.cjs`].map((path) => join(built, path))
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
