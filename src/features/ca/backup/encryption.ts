// A backup is encrypted to a passphrase in the age format, so that age can open it too.
import { createReadStream, statSync } from 'node:fs'
import { ReadableStream as NodeStream } from 'node:stream/web'
import { unreadable } from '../../../core/folder/storage/read-errors.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { readStart } from '../output-file.js'

const AGE_HEADER = 'age-encryption.org/v1\n-> scrypt '
export const OTHER_COPY = 'Use another copy of the backup.'

// It is the same class, which Node's types and the DOM's declare differently.
const streamOf = (chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>) =>
  NodeStream.from(chunks) as ReadableStream<Uint8Array>

export async function encrypt(plain: Iterable<Uint8Array>, passphrase: string): Promise<AsyncIterable<Uint8Array>> {
  const { Encrypter } = await import('age-encryption')
  const encrypter = new Encrypter()
  encrypter.setPassphrase(passphrase)
  return encrypter.encrypt(streamOf(plain))
}

/** The start of the file, with its header. Refuses a file that is no backup before the passphrase is asked for. */
export function readHeader(path: string): Buffer {
  let start: Buffer
  try {
    if (!statSync(path).isFile()) throw new Error('it is not a plain file')
    start = readStart(path, 1024)
  } catch (error) {
    throw unreadable(printable(path), error)
  }
  if (start.toString('latin1', 0, AGE_HEADER.length) === AGE_HEADER) return start
  const hint = 'Give a file that certlet pki backup wrote. It is binary: copying it as text damages it.'
  throw new InputError('bad-backup', `${printable(path)} is not a certlet backup`, hint)
}

/** Returns a function that reads the file from its start. The slow derivation of the key is done once. */
export async function decrypter(path: string, passphrase: string): Promise<() => AsyncIterable<Uint8Array>> {
  const { Decrypter } = await import('age-encryption')
  const [byPassphrase, byKey] = [new Decrypter(), new Decrypter()]
  byPassphrase.addPassphrase(passphrase)
  const fileKey = await byPassphrase.decryptHeader(readHeader(path)).catch((cause: unknown) => {
    if (!messageOf(cause).includes('no identity matched')) throw damaged(path, cause)
    const hint = 'Give the one that it was made with, in CERTLET_BACKUP_PASSPHRASE or at the prompt.'
    throw new InputError('wrong-passphrase', `the passphrase does not open ${printable(path)}`, hint)
  })
  byKey.addIdentity({ unwrapFileKey: () => fileKey })
  return async function* () {
    const file = createReadStream(path)
    try {
      yield* await byKey.decrypt(streamOf(file))
    } catch (cause) {
      throw damaged(path, cause)
    } finally {
      file.destroy()
    }
  }
}

function damaged(path: string, cause: unknown): InputError {
  return new InputError('bad-backup', `${printable(path)} is cut short or damaged`, OTHER_COPY, { cause })
}
