import { relative } from 'node:path'
import { certificateFilesWithKey, holdsEncryptedKey } from '../../core/folder/ca-store.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { secretFilesOf, withGitStatus } from '../../core/folder/git-guard.js'
import { describeSecrets, findLeftoverSecrets, type LeftoverSecrets } from '../nodes/index.js'
import type { Audit } from './audit.js'
import { problemFor } from './findings.js'

const WHY: Record<LeftoverSecrets['why'], string> = {
  forgotten: 'the folder has forgotten it',
  deleted: 'its entry was deleted from certlet.yaml',
  demoted: 'its entry does not call for that',
}

/** Reads the folder alone. */
export function checkSecrets(audit: Audit, folder: ClusterFolder): void {
  for (const { holder, why } of findLeftoverSecrets(folder))
    audit.report('secret-left', holder.node.name, `${describeSecrets(holder)}; ${WHY[why]}`)
  for (const { path, status } of withGitStatus(secretFilesOf(folder).map((path) => ({ path })))) {
    if ((status === 'tracked' || status === 'untracked') && !holdsEncryptedKey(path))
      audit.report('secret-in-git', relative(folder.dir, path), status)
  }
  const keyInCertificateFile = problemFor('secret-in-git', 'move the key out of that file')
  for (const path of certificateFilesWithKey(folder.dir))
    audit.report(keyInCertificateFile, relative(folder.dir, path), 'it holds a private key')
}
