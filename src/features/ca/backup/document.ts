// The JSON inside a backup, written and read in pieces, so that no file in it has to fit in memory.
import { parseJson } from '../../../lib/parse-json.js'

export const KIND = 'certlet-backup'
export const VERSION = 1

const MAX_OUTLINE = 8 * 2 ** 20
/** No JSON string can hold this, as its quotes would be escaped. */
const FILE_START = /"path"\s*:\s*("(?:[^"\\]|\\.){0,4096}")\s*,\s*"base64"\s*:\s*"/
const HEADING = /^\{"kind":"certlet-backup","version":\d+/

/** Takes the contents of one file. */
export interface Sink {
  write(bytes: Buffer): void
  end(): void
}

/** Each piece of a file but its last has a length that is a multiple of 3, so that base64 pads none. */
export function* writeDocument(createdAt: string, files: Iterable<[string, Iterable<Buffer>]>): Generator<Buffer> {
  yield Buffer.from(`{"kind":"${KIND}","version":${VERSION},"createdAt":${JSON.stringify(createdAt)},"files":[`)
  let comma = ''
  for (const [path, pieces] of files) {
    yield Buffer.from(`${comma}{"path":${JSON.stringify(path)},"base64":"`)
    for (const piece of pieces) yield Buffer.from(piece.toString('base64'), 'latin1')
    yield Buffer.from('"}')
    comma = ','
  }
  yield Buffer.from(']}')
}

/**
 * Gives each file's contents to its sink, and returns the document with every "base64" empty. Of a text that is no such
 * document, it returns at most the kind and the version.
 */
export async function readDocument(
  chunks: AsyncIterable<Uint8Array>,
  sinkFor: (path: string) => Sink | undefined,
): Promise<unknown> {
  // In Latin-1 a character is a byte, so a chunk may end anywhere.
  let [outline, rest] = ['', '']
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
      outline += rest.slice(0, start.index + start[0].length)
      rest = rest.slice(start.index + start[0].length)
    }
    if (outline.length + rest.length > MAX_OUTLINE) break
  }
  outline += rest
  return fromLatin1(outline) ?? fromLatin1(`${HEADING.exec(outline)?.[0]}}`)
}

const fromLatin1 = (json: string): unknown => parseJson(Buffer.from(json, 'latin1').toString())
