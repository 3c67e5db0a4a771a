import { closeSync, openSync, readSync } from 'node:fs'
import { isatty } from 'node:tty'
import { codeOf } from '../errors.js'
import { decodeText } from '../text.js'

const MAX_BYTES = 1024 * 1024

/** The text of a certificate or key file of up to 1 MiB. It may be a pipe, whose size is not known beforehand. */
export function readPemFile(path: string): string {
  // Standard input cannot be opened by its name when it is a socket, or another user's pipe as under sudo.
  if (path === '/dev/stdin') return readToEnd(0)
  const descriptor = openSync(path, 'r')
  try {
    return readToEnd(descriptor)
  } finally {
    closeSync(descriptor)
  }
}

function readToEnd(descriptor: number): string {
  if (isatty(descriptor)) throw new Error('it is a terminal, not a file or a pipe')
  const buffer = Buffer.alloc(MAX_BYTES + 1)
  let length = 0
  while (length <= MAX_BYTES) {
    try {
      const count = readSync(descriptor, buffer, length, buffer.length - length, null)
      if (count === 0) return decodeText(buffer.subarray(0, length))
      length += count
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') throw error
      // A non-blocking pipe whose writer is still at work.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10)
    }
  }
  throw new Error('it is larger than 1 MiB')
}
