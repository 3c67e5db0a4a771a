import { createPublicKey, type KeyObject } from 'node:crypto'
import type { Reply } from './reply.js'

/** Null if openssl could not read the key; undefined if it was not asked. */
export function readPublicKey(reply: Reply, section: string): KeyObject | null | undefined {
  const pem = reply.text(section)
  try {
    return pem === undefined ? undefined : createPublicKey(pem)
  } catch {
    return null
  }
}
