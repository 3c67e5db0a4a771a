// Reads a container in a pod's spec, which is unvalidated JSON.
import { posix } from 'node:path'
import { at, listAt, textAt } from './json.js'

export const commandLineOf = (container: unknown): string[] =>
  [...listAt(container, 'command'), ...listAt(container, 'args')].map(String)

/** Undefined for an argument that is no flag. Kubernetes' flag parser takes underscores for dashes. */
export const flagName = (argument: string): string | undefined =>
  /^--([\w-]+)(?:=|$)/.exec(argument)?.[1]?.replaceAll('_', '-')

/** Every value of a flag, whether written as `--flag=value` or as `--flag value`. */
export function flagValues(commandLine: readonly string[], flag: string): string[] {
  return commandLine.flatMap((argument, index) => {
    if (flagName(argument) !== flag) return []
    return argument.includes('=') ? argument.slice(argument.indexOf('=') + 1) : (commandLine[index + 1] ?? '')
  })
}

/** The last value counts, and an empty one is none. */
export const flagValue = (commandLine: readonly string[], flag: string): string | undefined =>
  flagValues(commandLine, flag).at(-1) || undefined

/** The volume that holds a file of the container, and the file's path inside that volume. */
export function findMount(podSpec: unknown, container: unknown, path: string): { volume: unknown; file: string } {
  const [mount] = listAt(container, 'volumeMounts')
    .map((item) => ({ item, folder: posix.resolve('/', textAt(item, 'mountPath') ?? '') }))
    .filter(({ folder }) => `${path}/`.startsWith(`${folder}/`))
    .sort((a, b) => b.folder.length - a.folder.length)
  if (!mount) return { volume: undefined, file: path }
  return {
    volume: listAt(podSpec, 'volumes').find((volume) => at(volume, 'name') === at(mount.item, 'name')),
    file: posix.join('.', textAt(mount.item, 'subPath') ?? '', path.slice(mount.folder.length)),
  }
}

/** The node's path for one inside the container, if a hostPath volume leads there. */
export function hostPathOf(podSpec: unknown, container: unknown, path: string): string | undefined {
  const { volume, file } = findMount(podSpec, container, path)
  const source = textAt(volume, 'hostPath', 'path')
  return source && posix.join(source, file)
}

/** The container's path for one of the node, if a hostPath volume leads there. */
export function containerPathOf(podSpec: unknown, container: unknown, hostPath: string): string | undefined {
  const candidates = listAt(container, 'volumeMounts').flatMap((mount) => {
    const folder = posix.resolve('/', textAt(mount, 'mountPath') ?? '')
    const source = hostPathOf(podSpec, container, folder)
    return source ? posix.join(folder, posix.relative(source, hostPath)) : []
  })
  return candidates.find((path) => hostPathOf(podSpec, container, path) === hostPath)
}
