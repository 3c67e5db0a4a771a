import { createReadStream, readFileSync, statSync } from 'node:fs'
import type { Readable } from 'node:stream'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { decodeLeniently, printable } from '../../../lib/text.js'
import { tooLarge } from './model.js'

const MAX_BYTES = 256 * 1024 * 1024
export const STANDARD_INPUT = 'standard input'

/** The text of a file, a pipe, or for "-" standard input. */
export async function readSource(path: string): Promise<string> {
  const file = path === '-' ? STANDARD_INPUT : printable(path)
  try {
    if (path === '-') return decodeLeniently(await drain(process.stdin, file))
    const stats = statSync(path)
    if (stats.isDirectory()) {
      const hint = 'Name the inventory file in it, or run: ansible-inventory -i FOLDER --list | certlet node import -'
      throw new InputError('no-inventory', `${file} is a folder`, hint)
    }
    refuseOversize(stats.size, file)
    return decodeLeniently(stats.isFile() ? readFileSync(path) : await drain(createReadStream(path), file))
  } catch (error) {
    if (error instanceof InputError) throw error
    const cause = codeOf(error) === 'ENOENT' ? 'there is no such file' : printable(messageOf(error))
    throw new InputError('no-inventory', `cannot read ${file}: ${cause}`, 'Check the path and its permissions.')
  }
}

async function drain(stream: Readable, file: string): Promise<Buffer> {
  // Only the pages that are written use memory, and this avoids a second copy.
  const bytes = Buffer.allocUnsafeSlow(MAX_BYTES)
  let size = 0
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    refuseOversize(size + chunk.length, file)
    size += chunk.copy(bytes, size)
  }
  return bytes.subarray(0, size)
}

function refuseOversize(size: number, file: string): void {
  if (size > MAX_BYTES) throw tooLarge({ file }, 'it exceeds the limit of 256 MiB')
}
