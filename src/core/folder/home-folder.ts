// The cluster folders that setup makes in ~/.certlet.
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { join, resolve } from 'node:path'
import { sha256Hex } from '../../lib/digest.js'
import { caCertificatePath, caRequestPath } from './ca-store.js'
import { CONFIG } from './config/config-file.js'

export const isClusterFolder = (dir: string): boolean =>
  [join(dir, CONFIG), caCertificatePath(dir), caRequestPath(dir)].some((path) => existsSync(path))

/** Named by the UID, since kubeadm gives every cluster and context the same name. */
export const homeFolderOf = (home: string, clusterUid: string): string =>
  join(home, '.certlet', `cluster-${sha256Hex(clusterUid).slice(0, 8)}`)

/** The folder that setup made for the kubeconfig's cluster. The current directory wins if it is a cluster folder. */
export async function findHomeFolder(
  readClusterUid: () => Promise<string>,
  { cwd, home } = { cwd: resolve('.'), home: homedir() },
): Promise<string | undefined> {
  if (isClusterFolder(cwd)) return undefined
  const dir = homeFolderOf(home, await readClusterUid())
  return isClusterFolder(dir) ? dir : undefined
}
