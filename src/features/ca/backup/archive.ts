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
  /** The contents of all files but the large, streamed ones. */
  files: Files
  /** Reads the backup again, for the streamed files. */
  stream(sinkFor: (path: string) => Sink | undefined): Promise<unknown>
}

const header = z.object({ kind: z.literal(KIND), version: z.number() })
const schema = z.object({
  version: z.literal(VERSION),
  createdAt: z.iso.datetime(),
  files: z.array(z.object({ path: z.string(), base64: z.literal('') })).check(z.maxLength(MAX_FILES)),
})

/** Writes a temporary file beside `path`, and reads it back, since it may replace a good backup. Then renames it. */
export async function writeArchive(
  path: string,
  { createdAt, contents }: { createdAt: string; contents: Contents },
  passphrase: string,
  beforeRename: () => void,
): Promise<void> {
  const digests = new Map<string, string>()
  function* hashed(name: string, chunks: Iterable<Buffer>): Generator<Buffer> {
    const hash = createHash('sha256')
    for (const chunk of chunks) {
      hash.update(chunk)
      yield chunk
    }
    digests.set(name, hash.digest('hex'))
  }
  const files = new Map([...contents].map(([name, file]) => [name, hashed(name, chunksOf(file))]))
  const encrypted = await encrypt(writeDocument(createdAt, files), passphrase)
  const draft = new PendingFile(path, 0o600)
  try {
    for await (const chunk of encrypted) draft.write(chunk)
    draft.sync()
    const readBack = await openArchive(draft.path, passphrase).catch(() => undefined)
    if (!isDeepStrictEqual(readBack?.digests, digests))
      throw new CertletError('write-failed', `${printable(path)} does not read back`, 'Try another disk.')
    beforeRename()
    draft.commit()
  } finally {
    draft.discard()
  }
}

/** Reads the backup to its end, so that a damaged one is refused before any of it is used. */
export async function openArchive(path: string, passphrase: string): Promise<Archive> {
  const where = printable(path)
  const noBackup = () => new InputError('bad-backup', `${where} opens, but holds no certlet backup`, OTHER_COPY)
  const plain = await decrypter(path, passphrase)
  const files: Files = new Map()
  const digests = new Map<string, string>()
  let inMemory = 0
  const document = await readDocument(plain(), (name) => {
    const hash = createHash('sha256')
    const chunks: Buffer[] = []
    let size = 0
    return {
      write(bytes) {
        hash.update(bytes)
        size += bytes.length
        if (isStreamed(name, size)) return
        if (inMemory + size > MAX_IN_MEMORY_MIB * 2 ** 20) throw noBackup()
        chunks.push(bytes)
      },
      end() {
        digests.set(name, hash.digest('hex'))
        if (isStreamed(name, size)) return
        inMemory += size
        files.set(name, Buffer.concat(chunks))
      },
    }
  })
  refuseNewerFormat(where, z.safeParse(header, document).data?.version, VERSION)
  const { data } = z.safeParse(schema, document)
  if (!data || data.files.length !== digests.size) throw noBackup()
  const invalid = [...digests.keys()].find((name) => !isBackedUp(name) || parentsOf(name).some((up) => digests.has(up)))
  if (invalid !== undefined)
    throw new InputError(
      'bad-backup',
      `${where} holds ${quoted(invalid)}, which is no file of a cluster folder`,
      OTHER_COPY,
    )
  return { createdAt: data.createdAt, digests, files, stream: (sinkFor) => readDocument(plain(), sinkFor) }
}

const parentsOf = (path: string): string[] => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))
