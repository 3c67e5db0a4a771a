import { existsSync } from 'node:fs'
import { caCertificatePath, caKeyPath, caRequestPath, readBundle } from '../../../core/folder/ca-store.js'
import { keepOutOfGit } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { InputError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { isAgeFile, refuseBadOutput } from '../output-file.js'
import { writeArchive } from './archive.js'
import { type Contents, closeContents, inMemoryFiles, readContents } from './contents.js'
import { caKeyStatus, refuseLosingKeys, refuseMissingKey } from './keys.js'

export interface BackupOptions {
  dir: string
  file: string
  force: boolean
  /** Called only after the checks that need no passphrase. */
  passphrase(): Promise<string>
}

export interface BackupSummary {
  createdAt: string
  certificate: Certificate
  hasKey: boolean
  notices: string[]
}

export async function backUp(
  options: BackupOptions & { withoutKey?: boolean },
): Promise<BackupSummary & { files: string[] }> {
  const { dir, file, force } = options
  refusePendingRequest(dir)
  readBundle(dir)
  refuseBadOutput(file, dir, force)
  keepOutOfGit(dir, file, 'the backup', { readOnly: true })
  // Check before asking for the passphrase, and read again afterwards: the folder may change during the prompt.
  closeContents((await takeSnapshot(dir, options.withoutKey)).contents)
  const passphrase = await options.passphrase()
  const { certificate, contents } = await takeSnapshot(dir, options.withoutKey)
  try {
    const files = inMemoryFiles(contents)
    if (isAgeFile(file)) await refuseLosingKeys(file, files, passphrase)
    keepOutOfGit(dir, file, 'the backup')
    const createdAt = new Date().toISOString()
    const draft = await writeArchive(file, { createdAt, contents }, passphrase)
    try {
      refuseBadOutput(file, dir, force)
      draft.commit()
    } finally {
      draft.discard()
    }
    return { createdAt, certificate, files: [...contents.keys()], ...caKeyStatus(files, certificate) }
  } finally {
    closeContents(contents)
  }
}

function takeSnapshot(dir: string, withoutKey = false): Promise<{ certificate: Certificate; contents: Contents }> {
  return withFolderLock(dir, () => {
    const [certificate] = readBundle(dir)
    const contents = readContents(dir)
    try {
      if (!withoutKey) refuseMissingKey(dir, inMemoryFiles(contents), certificate)
    } catch (error) {
      closeContents(contents)
      throw error
    }
    return { certificate, contents }
  })
}

function refusePendingRequest(dir: string): void {
  if (existsSync(caCertificatePath(dir)) || !existsSync(caRequestPath(dir)) || !existsSync(caKeyPath(dir))) return
  const hint = `Until you have imported it, copy ${printable(caKeyPath(dir))} to a safe place: it may be the only copy of the key.`
  throw new InputError('ca-awaited', 'a backup needs the CA certificate, which has not been imported yet', hint)
}
