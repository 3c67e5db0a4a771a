// Which keys a backup has, and whether those are enough.
import type { KeyObject } from 'node:crypto'
import { readCaHistory } from '../../../core/folder/ca-rotation.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import { asCertletError, InputError } from '../../../lib/errors.js'
import { decodeLeniently, printable } from '../../../lib/text.js'
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'
import { appendedPublicKey } from '../../../lib/x509/encrypted-key.js'
import { isEncryptedKey, parsePrivateKey } from '../../../lib/x509/keys.js'
import { isSameKey } from '../../../lib/x509/public-key.js'
import { mayHoldKey } from '../output-file.js'
import { isBeforeReissue } from '../rotation/describe.js'
import { openArchive } from './archive.js'
import type { Files } from './contents.js'

const KEY = 'pki/kubelet-ca.key'

/** Whether the CA could sign again from these files alone. */
export function caKeyStatus(files: Files, certificate: Certificate): { hasKey: boolean; notices: string[] } {
  const problem = keyProblem(files.get(KEY), certificate)
  if (problem) return { hasKey: false, notices: [`The CA key is not in the backup: ${problem}.`] }
  const encrypted = isEncryptedKey(decodeLeniently(files.get(KEY) ?? Buffer.of()))
  return {
    hasKey: true,
    notices: encrypted ? ['The CA key in the backup is still encrypted with its own passphrase.'] : [],
  }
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
export function refuseMissingKey(dir: string, files: Files, certificate: Certificate): void {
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
export async function refuseLosingKeys(file: string, files: Files, passphrase: string): Promise<void> {
  const hint = 'Name another file, or delete that one if you are sure that it is not needed.'
  let earlier: Files
  try {
    earlier = (await openArchive(file, passphrase)).files
  } catch (cause) {
    const message = `${printable(file)} may hold the only copy of a CA key: ${asCertletError(cause).message}`
    throw new InputError('bad-output', message, hint, { cause })
  }
  const kept = keyFiles(files).map(([, bytes]) => ({ bytes, key: keyOf(bytes) }))
  for (const [path, bytes] of keyFiles(earlier)) {
    const key = keyOf(bytes)
    if (kept.some((each) => each.bytes.equals(bytes) || (key && each.key && isSameKey(key, each.key)))) continue
    throw new InputError('bad-output', printable(`${file} holds a key, ${path}, that the new backup would lack`), hint)
  }
}

const keyFiles = (files: Files) => [...files].filter(([path, bytes]) => path.startsWith('pki/') && mayHoldKey(bytes))

/** For an encrypted key, returns the public half. */
function keyOf(bytes: Buffer): KeyObject | undefined {
  const text = decodeLeniently(bytes)
  try {
    return isEncryptedKey(text) ? appendedPublicKey(text) : parsePrivateKey(text)
  } catch {
    return undefined
  }
}
