import { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { record, type SettingsChange } from './save.js'

/** Removes the nodes' proxy from the folder, and with `all` the one for SSH too. No node is touched. */
export function unsetProxy(dir: string, { all, dryRun }: { all: boolean; dryRun: boolean }): Promise<SettingsChange> {
  const folder = ClusterFolder.open(dir)
  const work = async (): Promise<SettingsChange> => {
    const current = folder.reread()
    const sshProxy = all ? undefined : current.settings.sshProxy
    const notices = sshProxy ? [`certlet's own SSH still uses sshProxy: ${sshProxy}. --all removes that too.`] : []
    return { ...(await record(current, { sshProxy }, dryRun)), notices }
  }
  return dryRun ? work() : withFolderLock(folder.dir, work)
}
