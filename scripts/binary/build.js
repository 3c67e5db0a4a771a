// Makes build/certlet: a copy of this Node with certlet and its templates inside. It needs `npm run build` first.
// With --if-needed, it leaves one that is newer than everything that it is made from.
import { spawnSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { root } from '../bundle-options.js'
import { licenceNotices } from '../licences.js'
import { bundle } from './bundle.js'

const OUTPUT = 'build/certlet'
const POD_FILES = 'dist/pod-files.json'
const FUSE = 'NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2'

const within = (folder) => readdirSync(folder, { recursive: true }).map((path) => join(folder, path))
const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

function isCurrent() {
  const built = modified(OUTPUT)
  return [process.execPath, 'dist', ...within('dist'), ...within('templates')].every((path) => modified(path) < built)
}

function run(program, args, options) {
  const { status, error, stderr } = spawnSync(program, args, { encoding: 'utf8', ...options })
  if (status !== 0) throw new Error(`${[program, ...args].join(' ')} failed: ${error?.message ?? stderr}`)
}

/** The script, its code cache, the templates and the files for pods, in the form that Node embeds. */
function makeBlob(work) {
  const templates = within('templates').filter((path) => statSync(path).isFile())
  writeFileSync(join(work, 'templates.json'), JSON.stringify(templates.map((path) => path.slice('templates/'.length))))
  const files = [...templates, POD_FILES, ...JSON.parse(readFileSync(POD_FILES, 'utf8')).copied]
  const config = {
    main: 'certlet.cjs',
    output: 'blob',
    assets: { 'templates.json': 'templates.json', ...Object.fromEntries(files.map((path) => [path, root + path])) },
    useCodeCache: true,
    disableExperimentalSEAWarning: true,
  }
  writeFileSync(join(work, 'sea.json'), JSON.stringify(config))
  // V8 rejects a code cache that was made under other options.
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
  const inputs = await bundle(join(work, 'certlet.cjs'))
  const file = join(work, 'certlet')
  const codesign = (...args) => process.platform === 'darwin' && run('codesign', [...args, file])
  writeFileSync(file, copyOfNode(), { mode: 0o755 })
  codesign('--remove-signature')
  await inject(file, 'NODE_SEA_BLOB', makeBlob(work), { sentinelFuse: FUSE, machoSegmentName: 'NODE_SEA' })
  codesign('--sign', '-')
  run(file, ['--help'], { env: { HOME: work, NODE_OPTIONS: '--no-such-option' } })
  writeFileSync('build/THIRD-PARTY-LICENSES.txt', licenceNotices(inputs))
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
