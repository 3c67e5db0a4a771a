// A backup is one JSON document, encrypted to a passphrase in the age format, so that age and jq can open it too.
import { readFileSync, statSync } from 'node:fs'
import * as z from 'zod/mini'
import { InputError, messageOf } from '../../errors.js'
import { jsonOf } from '../../net/http.js'
import { printable, quoted } from '../../text.js'
import { refuseNewerFormat, unreadable } from '../format.js'
import { type Files, isBackedUp, MAX_FILES, MAX_MIB } from './contents.js'

export interface Archive {
  /** ISO 8601. */
  createdAt: string
  files: Files
}

const KIND = 'certlet-backup'
const VERSION = 1
const AGE_HEADER = 'age-encryption.org/v1\n-> scrypt '
// Base64 adds a third.
const MAX_FILE_MIB = MAX_MIB * 1.5
const OTHER_COPY = 'Use another copy of the backup.'

const heading = z.object({ kind: z.literal(KIND), version: z.number() })
const schema = z.object({
  version: z.literal(VERSION),
  createdAt: z.iso.datetime(),
  files: z.array(z.object({ path: z.string(), base64: z.string() })).check(z.maxLength(MAX_FILES)),
})

export async function sealArchive({ createdAt, files }: Archive, passphrase: string): Promise<Uint8Array> {
  const { Encrypter } = await import('age-encryption')
  const encrypter = new Encrypter()
  encrypter.setPassphrase(passphrase)
  const entries = [...files].map(([path, bytes]) => ({ path, base64: bytes.toString('base64') }))
  return encrypter.encrypt(JSON.stringify({ kind: KIND, version: VERSION, createdAt, files: entries }))
}

/** Refuses what is plainly no backup, before anyone is asked for a passphrase. */
export function readSealed(path: string): Buffer {
  let sealed: Buffer
  try {
    const found = statSync(path)
    if (!found.isFile()) throw new Error('it is not a plain file')
    if (found.size > MAX_FILE_MIB * 2 ** 20) throw new Error(`it is larger than any backup (${MAX_FILE_MIB} MiB)`)
    sealed = readFileSync(path)
  } catch (error) {
    throw unreadable(printable(path), error)
  }
  if (sealed.toString('latin1', 0, AGE_HEADER.length) === AGE_HEADER) return sealed
  const hint = 'Give a file that certlet pki backup wrote. It is binary: copying it as text damages it.'
  throw new InputError('bad-backup', `${printable(path)} is not a certlet backup`, hint)
}

export async function openArchive(path: string, sealed: Uint8Array, passphrase: string): Promise<Archive> {
  const where = printable(path)
  const document = jsonOf({ body: await decrypt(where, sealed, passphrase) })
  refuseNewerFormat(where, z.safeParse(heading, document).data?.version, VERSION)
  const { data } = z.safeParse(schema, document)
  if (!data) throw new InputError('bad-backup', `${where} opens, but holds no certlet backup`, OTHER_COPY)
  const files: Files = new Map(data.files.map((file) => [file.path, Buffer.from(file.base64, 'base64')]))
  const stray = [...files.keys()].find((name) => !isBackedUp(name) || foldersOf(name).some((up) => files.has(up)))
  if (stray === undefined) return { createdAt: data.createdAt, files }
  throw new InputError(
    'bad-backup',
    `${where} holds ${quoted(stray)}, which is no file of a cluster folder`,
    OTHER_COPY,
  )
}

const foldersOf = (path: string): string[] => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))

async function decrypt(where: string, sealed: Uint8Array, passphrase: string): Promise<Buffer> {
  const { Decrypter } = await import('age-encryption')
  const decrypter = new Decrypter()
  decrypter.addPassphrase(passphrase)
  try {
    return Buffer.from(await decrypter.decrypt(sealed))
  } catch (cause) {
    if (!messageOf(cause).includes('no identity matched')) {
      throw new InputError('bad-backup', `${where} is cut short or damaged`, OTHER_COPY, { cause })
    }
    const hint = 'Give the one that it was made with, in CERTLET_BACKUP_PASSPHRASE or at the prompt.'
    throw new InputError('wrong-passphrase', `the passphrase does not open ${where}`, hint)
  }
}
