import { createPublicKey, type KeyObject, sign } from 'node:crypto'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { readPemFile } from '../../../core/folder/pem-file.js'
import type { Prepared } from '../../../core/node/remote-node.js'
import { type Certificate, matchesKey, parseCertificates } from '../../../lib/x509/certificate.js'
import { parsePrivateKey } from '../../../lib/x509/keys.js'
import { isKubeletSubject } from '../../../lib/x509/subject.js'
import type { Evidence } from '../protocol.js'
import { nodeFile } from './state.js'

export interface StoredPair {
  leaf: Certificate
  key: KeyObject
}

const keyIn = (folder: string): KeyObject => parsePrivateKey(readPemFile(join(folder, 'kubelet.key')))

export function preparedKey(pkiDir: string, { key, generation }: Prepared): KeyObject {
  return key ? parsePrivateKey(key) : keyIn(nodeFile(pkiDir, 'certlet', generation))
}

/**
 * The pairs by which the service may know this node: the installed one, then the earlier ones, newest first.
 * After an undone change, the service may know a pair that is not the installed one.
 */
export function storedPairs(pkiDir: string, name: string): StoredPair[] {
  const store = nodeFile(pkiDir, 'certlet')
  const generations = orEmpty(() => readdirSync(store)).filter((entry) => entry.startsWith('gen-'))
  const earlier = generations.flatMap((entry) => pairIn(join(store, entry)))
  earlier.sort((a, b) => b.leaf.notBefore.getTime() - a.leaf.notBefore.getTime())
  const pairs = [...pairIn(nodeFile(pkiDir)), ...earlier].filter(
    ({ leaf }) => isKubeletSubject(leaf.subject) && leaf.sans.includes(name),
  )
  return [...new Map(pairs.map((pair) => [pair.leaf.fingerprint, pair])).values()]
}

function pairIn(folder: string): StoredPair[] {
  return orEmpty(() => {
    const [leaf] = parseCertificates(readPemFile(join(folder, 'kubelet.crt')))
    const key = keyIn(folder)
    return leaf && matchesKey(leaf, key) ? [{ leaf, key }] : []
  })
}

/** Skips what is missing or damaged, since another pair may still work. */
function orEmpty<T>(read: () => T[]): T[] {
  try {
    return read()
  } catch {
    return []
  }
}

export function signingWith(key: KeyObject): (statement: Buffer) => Promise<Evidence> {
  const publicKey = createPublicKey(key).export({ format: 'der', type: 'spki' }).toString('base64')
  return async (statement) => ({ publicKey, signature: sign('sha256', statement, key).toString('base64') })
}
