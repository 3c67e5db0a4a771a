// Gets a checkout ready: installs and builds where needed. The arguments are system tools that must be on PATH.
import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

const onPath = (tool) => (process.env.PATH ?? '').split(delimiter).some((folder) => existsSync(join(folder, tool)))
const packagesIn = (file) => (existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')).packages : {})
const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

function isInstalled() {
  const present = packagesIn('node_modules/.package-lock.json')
  return Object.entries(packagesIn('package-lock.json')).every(
    ([path, { version, optional }]) => path === '' || optional || present[path]?.version === version,
  )
}

function isBuilt() {
  // Folders count too: that is where a deleted file shows.
  const within = (folder) => [folder, ...readdirSync(folder, { recursive: true }).map((path) => join(folder, path))]
  const inputs = [...['src', 'commands', 'scripts'].flatMap(within), 'package.json', 'package-lock.json']
  const built = modified('oclif.manifest.json')
  return existsSync('dist/main.cjs') && inputs.every((path) => modified(path) < built)
}

function run(command, args) {
  // All to stderr, which leaves stdout to the command that this prepares for.
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2] })
  if (status !== 0) fail(`${[command, ...args].join(' ')} failed${error ? `: ${error.message}` : ''}`)
}

function fail(message) {
  console.error(`setup: ${message}`)
  process.exit(1)
}

const missing = process.argv.slice(2).filter((tool) => !onPath(tool))
if (missing.length > 0) fail(`not on PATH: ${missing.join(', ')}. Install with your system's package manager.`)
// No dependency needs its install script, and ssh2's would spend a minute in a C++ compiler.
if (!isInstalled()) run('npm', ['ci', '--ignore-scripts', '--include=dev'])
if (!isBuilt()) run(process.execPath, ['scripts/build.js'])
