const MAX_LINE_BYTES = 16 * 1024 * 1024

/** The lines that are not empty, however they were cut into chunks. One past the limit is EMSGSIZE. */
export async function* linesOf(chunks: AsyncIterable<Buffer>, maxBytes = MAX_LINE_BYTES): AsyncGenerator<Buffer> {
  let parts: Buffer[] = []
  let size = 0
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length; ) {
      const newline = chunk.indexOf('\n', start)
      const end = newline < 0 ? chunk.length : newline
      parts.push(chunk.subarray(start, end))
      size += end - start
      if (size > maxBytes)
        throw Object.assign(new Error(`a line is longer than ${maxBytes} bytes`), { code: 'EMSGSIZE' })
      if (newline < 0) break
      if (size > 0) yield Buffer.concat(parts)
      parts = []
      size = 0
      start = end + 1
    }
  }
  if (size > 0) yield Buffer.concat(parts)
}
