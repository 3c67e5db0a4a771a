// The commands that go into a bundle: certlet's own, and those of its oclif plugins.
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { root } from './bundle-options.js'

const readJson = (...path) => JSON.parse(readFileSync(join(root, ...path), 'utf8'))
const manifestIn = (folder) => readJson(folder, 'oclif.manifest.json')
const pluginFolders = readJson('package.json').oclif.plugins.map((name) => `node_modules/${name}`)

/** By command ID, its source file. */
export const ownSources = Object.fromEntries(
  readdirSync(`${root}commands`, { recursive: true })
    .filter((path) => path.endsWith('.ts'))
    .sort()
    .map((path) => [path.replace(/(\/index)?\.ts$/, '').replaceAll('/', ':'), `commands/${path}`]),
)

const sourcesIn = (folder) =>
  Object.values(manifestIn(folder).commands).map(({ id, relativePath }) => [id, join(folder, ...relativePath)])

export const commandSources = { ...ownSources, ...Object.fromEntries(pluginFolders.flatMap(sourcesIn)) }

export const ownManifest = () => manifestIn('.')

function describePackage(folder, manifest) {
  const { name, version, description, oclif } = readJson(folder, 'package.json')
  return { pjson: { name, version, description, oclif: { ...oclif, hooks: {} } }, manifest }
}

/** What oclif would read from each package's folder. certlet's own comes first. */
export function describePackages(manifest) {
  return [describePackage('.', manifest), ...pluginFolders.map((folder) => describePackage(folder, manifestIn(folder)))]
}
