import { readFileSync } from 'node:fs'
import { isDeepStrictEqual } from 'node:util'
import { openArchive, sealArchive } from '../cluster/backup/archive.js'
import { type Files, readContents } from '../cluster/backup/contents.js'
import { readBundle } from '../cluster/ca-store.js'
import { writeDurably } from '../cluster/durable.js'
import { withFolderLock } from '../cluster/lock.js'
import { CertletError, codeOf } from '../errors.js'
import { decodeText, printable } from '../text.js'
import { type Certificate, matchesKey } from '../x509/certificate.js'
import { parsePrivateKey } from '../x509/keys.js'
import { refuseBadOutput } from './output-file.js'

export interface BackupOptions {
  dir: string
  file: string
  force: boolean
  /** Asked only once nothing else stands in the way. */
  passphrase(): Promise<string>
}

export interface BackupSummary {
  createdAt: string
  certificate: Certificate
  hasKey: boolean
  notices: string[]
}

export async function backUp(options: BackupOptions): Promise<BackupSummary & { files: string[] }> {
  const { dir, file, force } = options
  readBundle(dir)
  refuseBadOutput(file, dir, force)
  const passphrase = await options.passphrase()
  const [[certificate], files] = await withFolderLock(dir, () => [readBundle(dir), readContents(dir)] as const)
  const archive = { createdAt: new Date().toISOString(), files }
  const sealed = await sealArchive(archive, passphrase)
  const unsound = new CertletError('write-failed', `${printable(file)} does not read back`, 'Try another disk.')
  // Opened before it is written, as it may take the place of a good one.
  if (!isDeepStrictEqual(await openArchive(file, sealed, passphrase), archive)) throw unsound
  refuseBadOutput(file, dir, force)
  writeDurably(file, sealed, 0o600)
  if (!readFileSync(file).equals(sealed)) throw unsound
  return { createdAt: archive.createdAt, certificate, files: [...files.keys()], ...keyIn(files, certificate) }
}

/** Whether the CA could sign again from these files alone. */
export function keyIn(files: Files, certificate: Certificate): Pick<BackupSummary, 'hasKey' | 'notices'> {
  const key = files.get('pki/kubelet-ca.key')
  const without = (reason: string) => ({ hasKey: false, notices: [`The CA key is not in the backup: ${reason}.`] })
  if (!key) return without('the folder did not hold it. Unless Vault has it, keep a copy of it yourself')
  try {
    if (matchesKey(certificate, parsePrivateKey(decodeText(key)))) return { hasKey: true, notices: [] }
    return without("pki/kubelet-ca.key is not this CA's")
  } catch (error) {
    if (codeOf(error) !== 'key-encrypted') return without('pki/kubelet-ca.key is damaged')
    return { hasKey: true, notices: ['The CA key in the backup is still encrypted with its own passphrase.'] }
  }
}
