import type { KeyObject } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { isDeepStrictEqual } from 'node:util'
import { openArchive, readSealed, sealArchive } from '../cluster/backup/archive.js'
import { type Files, readContents } from '../cluster/backup/contents.js'
import { caCertificatePath, caKeyPath, caRequestPath, readBundle } from '../cluster/ca-store.js'
import { writeDurably } from '../cluster/durable.js'
import { withFolderLock } from '../cluster/lock.js'
import { asCertletError, CertletError, codeOf, InputError } from '../errors.js'
import { decodeText, printable } from '../text.js'
import { type Certificate, matchesKey } from '../x509/certificate.js'
import { statedPublicKey } from '../x509/encrypted-key.js'
import { isEncryptedKey, parsePrivateKey } from '../x509/keys.js'
import { isSameKey } from '../x509/public-key.js'
import { isAgeFile, mayHoldKey, refuseBadOutput } from './output-file.js'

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
  refuseAwaitedKey(dir)
  readBundle(dir)
  refuseBadOutput(file, dir, force)
  const passphrase = await options.passphrase()
  const [[certificate], files] = await withFolderLock(dir, () => [readBundle(dir), readContents(dir)] as const)
  if (isAgeFile(file)) await refuseLosingKeys(file, files, passphrase)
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

function refuseAwaitedKey(dir: string): void {
  if (existsSync(caCertificatePath(dir)) || !existsSync(caRequestPath(dir)) || !existsSync(caKeyPath(dir))) return
  const hint = `Until pki import has taken it, copy ${printable(caKeyPath(dir))} to a safe place: it may be the only copy of the key.`
  throw new InputError('ca-awaited', 'a backup needs the CA certificate, which is still awaited', hint)
}

/** An earlier backup gives way only to one that has all of its keys. */
async function refuseLosingKeys(file: string, files: Files, passphrase: string): Promise<void> {
  const hint = 'Name another file, or delete that one if you are sure that it is not needed.'
  let earlier: Files
  try {
    earlier = (await openArchive(file, readSealed(file), passphrase)).files
  } catch (cause) {
    const message = `${printable(file)} may hold the only copy of a CA key: ${asCertletError(cause).message}`
    throw new InputError('bad-output', message, hint, { cause })
  }
  const keyFiles = (all: Files) => [...all].filter(([path, bytes]) => path.startsWith('pki/') && mayHoldKey(bytes))
  const kept = keyFiles(files).map(([, bytes]) => ({ bytes, key: keyOf(bytes) }))
  for (const [path, bytes] of keyFiles(earlier)) {
    const key = keyOf(bytes)
    if (kept.some((each) => each.bytes.equals(bytes) || (key && each.key && isSameKey(key, each.key)))) continue
    throw new InputError('bad-output', printable(`${file} holds a key, ${path}, that the new backup would lack`), hint)
  }
}

/** Of an encrypted key, the public half. */
function keyOf(bytes: Buffer): KeyObject | undefined {
  const text = decodeText(bytes)
  try {
    return isEncryptedKey(text) ? statedPublicKey(text) : parsePrivateKey(text)
  } catch {
    return undefined
  }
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
