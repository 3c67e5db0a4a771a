import { existsSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import { CREDENTIALS } from '../../../core/folder/credentials.js'
import { LEDGER, Ledger } from '../../../core/folder/ledger.js'
import { scaffoldFolder } from '../../../core/folder/scaffold.js'
import { makeFolder, PendingFile, writeDurably } from '../../../core/folder/storage/durable.js'
import { makeProxyFolder, PROXY_FILES, STORED_LOGINS } from '../../../core/proxy/store.js'
import { parseJson } from '../../../lib/parse-json.js'
import { decodeLeniently } from '../../../lib/text.js'
import type { Archive } from './archive.js'

/** Writes the files at `paths`. The caller holds the folder's lock. */
export async function unpack(dir: string, archive: Archive, paths: readonly string[]): Promise<void> {
  const put = (path: string, bytes = archive.files.get(path)): void => {
    if (!bytes || !paths.includes(path)) return
    const isPublic = (!path.startsWith('pki/') || path.endsWith('.crt')) && !bytes.includes('PRIVATE KEY')
    makeFolder(dirname(join(dir, path)))
    const merged = path === CREDENTIALS ? mergeCredentials(join(dir, path), bytes) : bytes
    writeDurably(join(dir, path), merged, isPublic && path !== STORED_LOGINS ? 0o644 : 0o600)
  }
  // The scaffold would put an empty certlet.yaml there, and must make git ignore the key before the key is written.
  put(CONFIG)
  scaffoldFolder(dir)
  if (paths.some((path) => PROXY_FILES.includes(path))) makeProxyFolder(dir)
  if (paths.includes(LEDGER)) await new Ledger(dir).keepCopy()
  for (const path of paths) if (path !== CONFIG) put(path)
  const streamed = paths.filter((path) => !archive.files.has(path))
  if (streamed.length > 0) await writeStreamed(dir, archive, streamed, put)
}

async function writeStreamed(
  dir: string,
  archive: Archive,
  paths: string[],
  put: (path: string, bytes: Buffer) => void,
) {
  let draft: PendingFile | undefined
  try {
    await archive.stream((path) => {
      if (!paths.includes(path)) return undefined
      const chunks: Buffer[] = []
      // Merging it with the folder's copy needs all of it in memory.
      if (path === CREDENTIALS)
        return { write: (bytes) => chunks.push(bytes), end: () => put(path, Buffer.concat(chunks)) }
      makeFolder(dirname(join(dir, path)))
      // Only a log is known to hold no secret.
      draft = new PendingFile(join(dir, path), path.endsWith('.jsonl') ? 0o644 : 0o600)
      return { write: (bytes) => draft?.write(bytes), end: () => draft?.commit() }
    })
  } finally {
    draft?.discard()
  }
}

/** Not even --force may bring back a token that the folder knows to be used or revoked. */
function mergeCredentials(path: string, bytes: Buffer): Buffer {
  if (!existsSync(path)) return bytes
  // Damaged lines are dropped, since a restore is how a damaged file is repaired.
  const lines = [bytes, readFileSync(path)].flatMap((each) => decodeLeniently(each).split('\n'))
  const records = new Set(lines.filter((line) => parseJson(line) instanceof Object).map((line) => `${line.trim()}\n`))
  return Buffer.from([...records].join(''))
}
