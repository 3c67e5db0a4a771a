// A backup is one JSON document, encrypted, so that age and jq can open it too.
import { createHash } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { PendingFile } from '../../../core/folder/storage/durable.js'
import { refuseNewerFormat } from '../../../core/folder/storage/read-errors.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import {
  type Contents,
  chunksOf,
  type Files,
  isBackedUp,
  isStreamed,
  MAX_FILES,
  MAX_IN_MEMORY_MIB,
} from './contents.js'
import { KIND, readDocument, type Sink, VERSION, writeDocument } from './document.js'
import { decrypter, encrypt, OTHER_COPY } from './encryption.js'

export interface Archive {
  /** ISO 8601. */
  createdAt: string
  /** The SHA-256 of every file, by its path. */
  digests: Map<string, string>
  /** All but the streamed ones. */
  files: Files
  /** Reads the backup again, for those. */
  stream(sinkFor: (path: string) => Sink | undefined): Promise<unknown>
}

const heading = z.object({ kind: z.literal(KIND), version: z.number() })
const schema = z.object({
  version: z.literal(VERSION),
  createdAt: z.iso.datetime(),
  files: z.array(z.object({ path: z.string(), base64: z.literal('') })).check(z.maxLength(MAX_FILES)),
})

/** Returns the backup beside `path`, once it has been read back: it may take the place of a good one. */
export async function writeArchive(
  path: string,
  { createdAt, contents }: { createdAt: string; contents: Contents },
  passphrase: string,
): Promise<PendingFile> {
  const digests = new Map<string, string>()
  function* hashed(name: string, pieces: Iterable<Buffer>): Generator<Buffer> {
    const hash = createHash('sha256')
    for (const piece of pieces) {
      hash.update(piece)
      yield piece
    }
    digests.set(name, hash.digest('hex'))
  }
  const files = [...contents].map(([name, file]): [string, Iterable<Buffer>] => [name, hashed(name, chunksOf(file))])
  const sealed = await encrypt(writeDocument(createdAt, files), passphrase)
  const draft = new PendingFile(path, 0o600)
  try {
    for await (const chunk of sealed) draft.write(chunk)
    draft.sync()
    const back = await openArchive(draft.path, passphrase).catch(() => undefined)
    if (isDeepStrictEqual(back?.digests, digests)) return draft
    throw new CertletError('write-failed', `${printable(path)} does not read back`, 'Try another disk.')
  } catch (error) {
    draft.discard()
    throw error
  }
}

/** Reads the backup to its end, so that a damaged one is refused before any of it is used. */
export async function openArchive(path: string, passphrase: string): Promise<Archive> {
  const where = printable(path)
  const noBackup = () => new InputError('bad-backup', `${where} opens, but holds no certlet backup`, OTHER_COPY)
  const plain = await decrypter(path, passphrase)
  const [files, digests]: [Files, Archive['digests']] = [new Map(), new Map()]
  let held = 0
  const document = await readDocument(plain(), (name) => {
    const hash = createHash('sha256')
    const pieces: Buffer[] = []
    let size = 0
    return {
      write(bytes) {
        hash.update(bytes)
        size += bytes.length
        if (isStreamed(name, size)) return
        if (held + size > MAX_IN_MEMORY_MIB * 2 ** 20) throw noBackup()
        pieces.push(bytes)
      },
      end() {
        digests.set(name, hash.digest('hex'))
        if (isStreamed(name, size)) return
        held += size
        files.set(name, Buffer.concat(pieces))
      },
    }
  })
  refuseNewerFormat(where, z.safeParse(heading, document).data?.version, VERSION)
  const { data } = z.safeParse(schema, document)
  if (!data || data.files.length !== digests.size) throw noBackup()
  const stray = [...digests.keys()].find((name) => !isBackedUp(name) || foldersOf(name).some((up) => digests.has(up)))
  if (stray === undefined)
    return { createdAt: data.createdAt, digests, files, stream: (sinkFor) => readDocument(plain(), sinkFor) }
  throw new InputError(
    'bad-backup',
    `${where} holds ${quoted(stray)}, which is no file of a cluster folder`,
    OTHER_COPY,
  )
}

const foldersOf = (path: string): string[] => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))
