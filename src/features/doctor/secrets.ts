import { relative } from 'node:path'
import { certificateFilesWithKey, holdsEncryptedKey } from '../../core/folder/ca-store.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { withGitStatus } from '../../core/folder/git-guard.js'
import { secretFilesOf } from '../../core/folder/secret-files.js'
import { describeSecrets, findLeftoverSecrets, type LeftoverSecrets, REMOVE_SECRETS } from '../nodes/index.js'
import type { Audit } from './audit.js'

const LEFT = {
  code: 'secret-left',
  message: 'machines may hold a secret that is no longer theirs',
  fix: `${REMOVE_SECRETS} (for a machine whose disk is gone: ${REMOVE_SECRETS} NAME --wiped)`,
}
const IN_GIT = {
  code: 'secret-in-git',
  message: 'files with a secret are in git, or git add would take them',
  fix: 'git rm --cached FILE, and list it in .gitignore; replace a secret that was committed',
}
const WHY: Record<LeftoverSecrets['why'], string> = {
  forgotten: 'the folder has forgotten it',
  deleted: 'its entry was deleted from certlet.yaml',
  demoted: 'its entry does not call for that',
}

/** Reads the folder alone. */
export function checkSecrets(audit: Audit, folder: ClusterFolder): void {
  for (const { holder, why } of findLeftoverSecrets(folder))
    audit.report(LEFT, holder.node.name, `${describeSecrets(holder)}; ${WHY[why]}`)
  for (const { path, status } of withGitStatus(secretFilesOf(folder).map((path) => ({ path })))) {
    if ((status === 'tracked' || status === 'untracked') && !holdsEncryptedKey(path))
      audit.report(IN_GIT, relative(folder.dir, path), status)
  }
  for (const path of certificateFilesWithKey(folder.dir))
    audit.report(
      { ...IN_GIT, fix: 'move the key out of that file' },
      relative(folder.dir, path),
      'it holds a private key',
    )
}
