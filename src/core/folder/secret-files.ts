import { existsSync } from 'node:fs'
import { type ClusterFolder, pathIn } from './folder.js'
import { caKeyFiles } from './git-guard.js'

/** The files with a secret that the folder holds, or that certlet.yaml names. */
export function secretFilesOf({ dir, nodes, settings }: ClusterFolder): string[] {
  const source = settings.proxy?.credentials
  const named = [...nodes.map(({ identity }) => identity), source && 'file' in source ? source.file : undefined]
  // OpenSSH takes a public key for the name of a key in the agent.
  const paths = named.flatMap((path) => (path === undefined || path.endsWith('.pub') ? [] : pathIn(dir, path)))
  return [...new Set([...caKeyFiles(dir), ...paths])].filter(existsSync)
}
