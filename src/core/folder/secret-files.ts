import { existsSync } from 'node:fs'
import { type ClusterFolder, pathIn } from './folder.js'
import { caKeyFiles } from './git-guard.js'

/** The secret files that the folder holds, or that certlet.yaml names. */
export function secretFilesOf({ dir, nodes, settings }: ClusterFolder): string[] {
  const source = settings.proxy?.credentials
  const named = [...nodes.map(({ identity }) => identity), source && 'file' in source ? source.file : undefined]
  // To OpenSSH, a public key as an identity selects a key in the agent.
  const paths = named.flatMap((path) => (path === undefined || path.endsWith('.pub') ? [] : pathIn(dir, path)))
  return [...new Set([...caKeyFiles(dir), ...paths])].filter(existsSync)
}
