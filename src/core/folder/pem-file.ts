import { closeSync, fstatSync, openSync, readSync } from 'node:fs'
import { isatty } from 'node:tty'
import { codeOf } from '../../lib/errors.js'
import { decodeText } from '../../lib/text.js'
import { withPlainCertificates } from '../../lib/x509/pem.js'

const MAX_BYTES = 1024 * 1024

/** A pipe can be read only once in a process, and a command may need its contents twice. */
const piped = new Map<string, Buffer>()

/** Reads a certificate or key file of up to 1 MiB. It may be a pipe, whose size is not known beforehand. */
export function readSmallFile(path: string): Buffer {
  const known = piped.get(path)
  if (known) return known
  // Standard input cannot be opened by name when it is a socket, or another user's pipe as under sudo.
  const isInput = path === '/dev/stdin'
  const descriptor = isInput ? 0 : openSync(path, 'r')
  try {
    const bytes = readToEnd(descriptor)
    if (isInput || path.startsWith('/dev/fd/') || !fstatSync(descriptor).isFile()) piped.set(path, bytes)
    return bytes
  } finally {
    if (!isInput) closeSync(descriptor)
  }
}

export const readPemFile = (path: string): string => withPlainCertificates(decodeText(readSmallFile(path)))

function readToEnd(descriptor: number): Buffer {
  if (isatty(descriptor)) throw new Error('it is a terminal, not a file or a pipe')
  const buffer = Buffer.alloc(MAX_BYTES + 1)
  let length = 0
  while (length <= MAX_BYTES) {
    try {
      const count = readSync(descriptor, buffer, length, buffer.length - length, null)
      if (count === 0) return buffer.subarray(0, length)
      length += count
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') throw error
      // A non-blocking pipe has no data yet.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10)
    }
  }
  throw new Error('it is larger than 1 MiB')
}
