// Makes build/certlet: a copy of this Node with certlet and its templates inside. It needs `npm run build` first.
// With --if-needed, it leaves one that is newer than everything that it is made from.
import { spawnSync } from 'node:child_process'
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs'
import { basename, join } from 'node:path'
import { buildSync } from 'esbuild'
import { CACHE } from '../../bin/loader.js'
import { root } from '../bundle-options.js'
import { makeCodeCache } from '../code-cache.js'

const OUTPUT = 'build/certlet'
const FUSE = 'NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2'

const within = (folder) => readdirSync(folder, { recursive: true }).map((path) => join(folder, path))
const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

function isCurrent() {
  const built = modified(OUTPUT)
  return [process.execPath, 'dist', ...['dist', 'bin', 'templates'].flatMap(within)].every(
    (path) => modified(path) < built,
  )
}

function run(program, args, options) {
  const { status, error, stderr } = spawnSync(program, args, { encoding: 'utf8', ...options })
  if (status !== 0) throw new Error(`${[program, ...args].join(' ')} failed: ${error?.message ?? stderr}`)
}

/** By asset name, the cache of each file of code. It is made anew, because another Node may have built dist/. */
function makeCaches(work, files) {
  const code = files.filter((path) => path.endsWith('.cjs'))
  for (const path of code) writeFileSync(join(work, basename(path)), makeCodeCache(path))
  return Object.fromEntries(code.map((path) => [`dist/${CACHE}/${basename(path)}`, basename(path)]))
}

/** The entry script, the package's files and their code cache, in the form that Node embeds. */
function makeBlob(work) {
  const templates = within('templates').filter((path) => statSync(path).isFile())
  writeFileSync(join(work, 'templates.json'), JSON.stringify(templates.map((path) => path.slice('templates/'.length))))
  const files = [...templates, ...within('bin'), ...within('dist').filter((path) => !path.startsWith(`dist/${CACHE}`))]
  buildSync({
    entryPoints: ['scripts/binary/entry.js'],
    outfile: join(work, 'certlet.cjs'),
    bundle: true,
    platform: 'node',
  })
  const config = {
    main: 'certlet.cjs',
    output: 'blob',
    assets: {
      'templates.json': 'templates.json',
      ...Object.fromEntries(files.map((path) => [path, root + path])),
      ...makeCaches(work, files),
    },
    disableExperimentalSEAWarning: true,
  }
  writeFileSync(join(work, 'sea.json'), JSON.stringify(config))
  run(process.execPath, ['--experimental-sea-config', 'sea.json'], { cwd: work, env: {} })
  return readFileSync(join(work, 'blob'))
}

/**
 * NODE_OPTIONS is meant for other programs, and could load code into this one or keep it from starting. Node 20 has no
 * setting to ignore it, so the copy looks for a name with a space, which no shell sets.
 */
function copyOfNode() {
  const [image, name] = [readFileSync(process.execPath), 'NODE_OPTIONS\0']
  for (let at = image.indexOf(name); at >= 0; at = image.indexOf(name, at + 1)) image.write('NODE OPTIONS', at)
  return image
}

async function makeExecutable(work) {
  if (process.config.variables.node_shared) {
    throw new Error(
      'this Node keeps its code in a shared library, so a copy cannot stand alone. Use one from nodejs.org.',
    )
  }
  // postject warns of every unnamed note in Node's own file, to no purpose.
  console.warn = (text) => /^warning: Can't find string offset/.test(text) || console.error(text)
  const { inject } = await import('postject').catch(() => {
    throw new Error('postject is not installed. Run: node scripts/setup.js')
  })
  const file = join(work, 'certlet')
  const codesign = (...args) => process.platform === 'darwin' && run('codesign', [...args, file])
  writeFileSync(file, copyOfNode(), { mode: 0o755 })
  codesign('--remove-signature')
  await inject(file, 'NODE_SEA_BLOB', makeBlob(work), { sentinelFuse: FUSE, machoSegmentName: 'NODE_SEA' })
  codesign('--sign', '-')
  run(file, ['--help'], { env: { HOME: work, NODE_OPTIONS: '--no-such-option' } })
  copyFileSync('dist/THIRD-PARTY-LICENSES.txt', 'build/THIRD-PARTY-LICENSES.txt')
  // In one step, so that nobody runs half of it.
  renameSync(file, OUTPUT)
}

process.chdir(root)
if (!process.argv.includes('--if-needed') || !isCurrent()) {
  mkdirSync('build', { recursive: true })
  const work = mkdtempSync(join(root, 'build', '.work-'))
  try {
    await makeExecutable(work)
    const megabytes = Math.round(statSync(OUTPUT).size / 1e6)
    console.log(`${OUTPUT}: ${megabytes} MB, for ${process.platform}-${process.arch}, on Node ${process.version}`)
  } catch (error) {
    console.error(`build:binary: ${error.message}`)
    process.exitCode = 1
  } finally {
    rmSync(work, { recursive: true, force: true })
  }
}
