import { existsSync, readdirSync } from 'node:fs'
import { homedir } from 'node:os'
import { join, resolve } from 'node:path'
import type { KubeOptions } from '../../core/context/cluster-api.js'
import { caCertificatePath, caRequestPath } from '../../core/folder/ca-store.js'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { sha256Hex } from '../../lib/digest.js'
import { KubeClient } from '../../lib/kube/client.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'

const hasConfig = (dir: string): boolean => existsSync(join(dir, CONFIG))

const isClusterFolder = (dir: string): boolean =>
  hasConfig(dir) || existsSync(caCertificatePath(dir)) || existsSync(caRequestPath(dir))

export const openFolderOrNone = (dir: string): ClusterFolder =>
  hasConfig(dir) ? ClusterFolder.open(dir) : ClusterFolder.none()

/** The folder to use without --dir. A directory that holds other things gets none of certlet's files. */
export async function defaultFolder(
  readClusterUid: () => Promise<string>,
  { cwd, home } = { cwd: resolve('.'), home: homedir() },
): Promise<string> {
  if (isClusterFolder(cwd)) return cwd
  // Named by the UID, since kubeadm gives every cluster and context the same name.
  const inHome = join(home, '.certlet', `cluster-${sha256Hex(await readClusterUid()).slice(0, 8)}`)
  const isEmpty = cwd !== resolve(home) && readdirSync(cwd).length === 0
  return isEmpty && !isClusterFolder(inHome) ? cwd : inHome
}

export async function askClusterUid(kube: KubeOptions): Promise<string> {
  const client = new KubeClient(await loadKubeconfig(kube), kube.timeoutMs)
  try {
    return await clusterUid(client, {})
  } finally {
    client.close()
  }
}
