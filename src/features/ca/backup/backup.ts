import type { KeyObject } from 'node:crypto'
import { existsSync } from 'node:fs'
import { isBeforeReissue } from '../../../core/ca-rotation/stages.js'
import { readCaHistory } from '../../../core/folder/ca-rotation.js'
import { caCertificatePath, caKeyPath, caRequestPath, readBundle } from '../../../core/folder/ca-store.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import { keepOutOfGit } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { InputError, messageOf, tryOr } from '../../../lib/errors.js'
import { decodeLeniently, printable } from '../../../lib/text.js'
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'
import { appendedPublicKey } from '../../../lib/x509/encrypted-key.js'
import { isEncryptedKey, parsePrivateKey } from '../../../lib/x509/keys.js'
import { isSameKey } from '../../../lib/x509/public-key.js'
import { isAgeFile, mayHoldKey, refuseBadOutput } from '../output-file.js'
import { openArchive, writeArchive } from './archive.js'
import { type Contents, closeContents, type Files, inMemoryFiles, readContents } from './contents.js'

const KEY = 'pki/kubelet-ca.key'

export interface BackupOptions {
  dir: string
  file: string
  force: boolean
  /** Called only after the checks that need no passphrase. */
  passphrase(): Promise<string>
}

export async function backUp(options: BackupOptions & { withoutKey?: boolean }) {
  const { dir, file, force, withoutKey } = options
  refusePendingRequest(dir)
  readBundle(dir)
  refuseBadOutput(file, dir, force)
  keepOutOfGit(dir, file, 'the backup', { readOnly: true })
  const withSnapshot = async <T>(use: (contents: Contents, certificate: Certificate) => Promise<T> | T): Promise<T> => {
    const read = () => ({ certificate: readBundle(dir)[0], contents: readContents(dir) })
    const { certificate, contents } = await withFolderLock(dir, read)
    try {
      if (!withoutKey) refuseMissingKey(dir, inMemoryFiles(contents), certificate)
      return await use(contents, certificate)
    } finally {
      closeContents(contents)
    }
  }
  // Check before asking for the passphrase, and read again afterwards: the folder may change during the prompt.
  const passphrase = await withSnapshot(options.passphrase)
  return withSnapshot(async (contents, certificate) => {
    const files = inMemoryFiles(contents)
    if (isAgeFile(file)) await refuseLosingKeys(file, files, passphrase)
    keepOutOfGit(dir, file, 'the backup')
    const createdAt = new Date().toISOString()
    await writeArchive(file, { createdAt, contents }, passphrase, () => refuseBadOutput(file, dir, force))
    return { createdAt, certificate, files: [...contents.keys()], ...caKeyStatus(files, certificate) }
  })
}

function refusePendingRequest(dir: string): void {
  if (existsSync(caCertificatePath(dir)) || !existsSync(caRequestPath(dir)) || !existsSync(caKeyPath(dir))) return
  const hint = `Until you have imported it, copy ${printable(caKeyPath(dir))} to a safe place: it may be the only copy of the key.`
  throw new InputError('ca-awaited', 'a backup needs the CA certificate, which has not been imported yet', hint)
}

/** Whether the CA could sign again from these files alone. */
export function caKeyStatus(files: Files, certificate: Certificate): { hasKey: boolean; notices: string[] } {
  const problem = keyProblem(files.get(KEY), certificate)
  if (problem) return { hasKey: false, notices: [`The CA key is not in the backup: ${problem}.`] }
  const encrypted = isEncryptedKey(decodeLeniently(files.get(KEY) ?? Buffer.of()))
  const notices = encrypted ? ['The CA key in the backup is still encrypted with its own passphrase.'] : []
  return { hasKey: true, notices }
}

function keyProblem(bytes: Buffer | undefined, certificate: Certificate): string | undefined {
  if (!bytes) return `the folder has no ${KEY}`
  const key = keyOf(bytes)
  if (key) return matchesKey(certificate, key) ? undefined : `${KEY} is not this CA's`
  // Another tool's encrypted key does not include its public half.
  const text = decodeLeniently(bytes)
  return isEncryptedKey(text) && /-END [A-Z ]*PRIVATE KEY-/.test(text) ? undefined : `${KEY} is damaged`
}

/** A job that backs up a clone would otherwise succeed every night, and save nothing that git lacks. */
function refuseMissingKey(dir: string, files: Files, certificate: Certificate): void {
  const problem = keyProblem(files.get(KEY), certificate) ?? newCaKeyProblem(dir, files)
  if (problem === undefined || ClusterFolder.open(dir).settings.vault) return
  throw new InputError(
    'no-ca-key',
    `a backup would lack the CA key: ${problem}`,
    'Back up the folder that has the key, or fetch it with certlet pki import --from-node NAME. If you keep the key elsewhere, add --without-key.',
  )
}

function newCaKeyProblem(dir: string, files: Files): string | undefined {
  const { rotation } = readCaHistory(dir)
  if (rotation?.to.key !== 'folder' || !isBeforeReissue(rotation)) return undefined
  const { certificate } = rotation.to
  if (keyFiles(files).some(([, bytes]) => !keyProblem(bytes, certificate))) return undefined
  return 'a rotation is under way, and the key of the new CA is not in pki/'
}

/** A backup may be replaced only by one that has all of its keys. */
async function refuseLosingKeys(file: string, files: Files, passphrase: string): Promise<void> {
  const hint = 'Name another file, or delete that one if you are sure that it is not needed.'
  const earlier = await openArchive(file, passphrase).catch((cause: unknown) => {
    const message = `${printable(file)} may hold the only copy of a CA key: ${messageOf(cause)}`
    throw new InputError('bad-output', message, hint, { cause })
  })
  const kept = keyFiles(files).map(([, bytes]) => ({ bytes, key: keyOf(bytes) }))
  for (const [path, bytes] of keyFiles(earlier.files)) {
    const key = keyOf(bytes)
    if (kept.some((each) => each.bytes.equals(bytes) || (key && each.key && isSameKey(key, each.key)))) continue
    throw new InputError('bad-output', printable(`${file} holds a key, ${path}, that the new backup would lack`), hint)
  }
}

const keyFiles = (files: Files) => [...files].filter(([path, bytes]) => path.startsWith('pki/') && mayHoldKey(bytes))

/** For an encrypted key, returns the public half. */
function keyOf(bytes: Buffer): KeyObject | undefined {
  const text = decodeLeniently(bytes)
  return tryOr(undefined, () => (isEncryptedKey(text) ? appendedPublicKey(text) : parsePrivateKey(text)))
}
