// The commands that go into a bundle: certlet's own, and those of its oclif plugins.
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { arrangeHelp } from './arrange-help.js'
import { root } from './bundle-options.js'

const readJson = (...path) => JSON.parse(readFileSync(join(root, ...path), 'utf8'))
export const manifestIn = (folder) => readJson(folder, 'oclif.manifest.json')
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

function describePackage(folder, manifest) {
  const { name, version, description, oclif } = readJson(folder, 'package.json')
  const commands = Object.values(manifest.commands)
    .sort((one, other) => one.id.localeCompare(other.id, 'en'))
    .map(arrangeHelp)
    // Flags are most of the list, and only help and completion read them from it.
    .map(({ flags, ...command }) => ({ ...command, flagsJson: JSON.stringify(flags) }))
  return { pjson: { name, version, description, oclif: { ...oclif, hooks: {} } }, commands }
}

/** What oclif would read from each package's folder. certlet's own comes first. */
export function describePackages(manifest) {
  return [describePackage('.', manifest), ...pluginFolders.map((folder) => describePackage(folder, manifestIn(folder)))]
}
