import { existsSync, readdirSync } from 'node:fs'
import { homedir } from 'node:os'
import { join, resolve } from 'node:path'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { homeFolderOf, isClusterFolder } from '../../core/folder/home-folder.js'

export const openFolderOrNone = (dir: string): ClusterFolder =>
  existsSync(join(dir, CONFIG)) ? ClusterFolder.open(dir) : ClusterFolder.none()

/** The folder to use without --dir. A directory that holds other things gets none of certlet's files. */
export async function defaultFolder(
  readClusterUid: () => Promise<string>,
  { cwd, home } = { cwd: resolve('.'), home: homedir() },
): Promise<string> {
  if (isClusterFolder(cwd)) return cwd
  const inHome = homeFolderOf(home, await readClusterUid())
  const isEmpty = cwd !== resolve(home) && readdirSync(cwd).length === 0
  return isEmpty && !isClusterFolder(inHome) ? cwd : inHome
}
