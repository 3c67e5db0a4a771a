// The JSON inside a backup, written and read in chunks, so that no file in it has to fit in memory.
import { parseJson } from '../../../lib/parse-json.js'

export const KIND = 'certlet-backup'
export const VERSION = 1

const MAX_SKELETON_BYTES = 8 * 2 ** 20
/** No JSON string can hold this, as its quotes would be escaped. */
const FILE_START = /"path"\s*:\s*("(?:[^"\\]|\\.){0,4096}")\s*,\s*"base64"\s*:\s*"/
const HEADER = /^\{"kind":"certlet-backup","version":\d+/

/** Receives the contents of one file. */
export interface Sink {
  write(bytes: Buffer): void
  end(): void
}

/** The length of each chunk but a file's last must be a multiple of 3, or base64 would pad it. */
export function* writeDocument(createdAt: string, files: Iterable<[string, Iterable<Buffer>]>): Generator<Buffer> {
  yield Buffer.from(`{"kind":"${KIND}","version":${VERSION},"createdAt":${JSON.stringify(createdAt)},"files":[`)
  let comma = ''
  for (const [path, chunks] of files) {
    yield Buffer.from(`${comma}{"path":${JSON.stringify(path)},"base64":"`)
    for (const chunk of chunks) yield Buffer.from(chunk.toString('base64'), 'latin1')
    yield Buffer.from('"}')
    comma = ','
  }
  yield Buffer.from(']}')
}

/**
 * Gives each file's contents to its sink, and returns the document with every "base64" empty. For any other
 * text, it returns at most the kind and the version.
 */
export async function readDocument(
  chunks: AsyncIterable<Uint8Array>,
  sinkFor: (path: string) => Sink | undefined,
): Promise<unknown> {
  // In Latin-1 a character is a byte, so a chunk may end anywhere.
  let [skeleton, rest] = ['', '']
  let file: { sink: Sink | undefined } | undefined
  for await (const chunk of chunks) {
    rest += Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length).toString('latin1')
    for (;;) {
      if (file) {
        const end = rest.indexOf('"')
        const whole = end < 0 ? rest.length - (rest.length % 4) : end
        file.sink?.write(Buffer.from(rest.slice(0, whole), 'base64'))
        rest = rest.slice(whole)
        if (end < 0) break
        file.sink?.end()
      }
      const start = FILE_START.exec(rest)
      file = start ? { sink: sinkFor(String(fromLatin1(start[1] ?? ''))) } : undefined
      if (!start) break
      skeleton += rest.slice(0, start.index + start[0].length)
      rest = rest.slice(start.index + start[0].length)
    }
    if (skeleton.length + rest.length > MAX_SKELETON_BYTES) break
  }
  skeleton += rest
  return fromLatin1(skeleton) ?? fromLatin1(`${HEADER.exec(skeleton)?.[0]}}`)
}

const fromLatin1 = (json: string): unknown => parseJson(Buffer.from(json, 'latin1').toString())
