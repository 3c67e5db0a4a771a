import { createHash, timingSafeEqual } from 'node:crypto'

export const sha256Hex = (data: string | Uint8Array): string => createHash('sha256').update(data).digest('hex')

/** A short name for a JSON value, to tell later whether it has changed. Such digests are stored. */
export const shortDigest = (value: unknown): string => sha256Hex(JSON.stringify(value)).slice(0, 16)

/** Compares secrets in constant time. It compares their digests, so that their lengths do not show either. */
export const secretsEqual = (a: string, b: string): boolean =>
  timingSafeEqual(Buffer.from(sha256Hex(a)), Buffer.from(sha256Hex(b)))
