// What a caller sent, read and checked.

import { createHash, createPublicKey, type KeyObject, verify } from 'node:crypto'
import type * as z from 'zod/mini'
import { Refusal } from '../../../core/service/http.js'
import { CertletError } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { listed, printable, quoted, shorten } from '../../../lib/text.js'
import * as der from '../../../lib/x509/der.js'
import { commonName } from '../../../lib/x509/issue.js'
import { normalizeName } from '../../../lib/x509/names.js'
import { keyInfoOf } from '../../../lib/x509/public-key.js'
import { readRequest } from '../../../lib/x509/request.js'
import { nodeUser } from '../../../lib/x509/subject.js'
import { type Evidence, envelope } from '../protocol.js'

export interface Message<T> {
  /** Its `name` is normalised. */
  payload: T
  /** The payload as it was sent and signed. */
  text: string
  evidence: Evidence
}

export function readMessage<T extends { name: string }>(schema: z.ZodMiniType<T>, body: unknown): Message<T> {
  const { payload: text, evidence } = parsed(envelope, body, 'the body')
  const payload = parsed(schema, parseJson(text), 'the payload')
  const name = normalizeName(payload.name)
  // Not repeated: it may be a token in the wrong place.
  if (name === undefined) throw new Refusal(400, 'bad-name', 'the name is not a DNS name', "Check the node's name.")
  return { payload: { ...payload, name }, text, evidence }
}

function parsed<T>(schema: z.ZodMiniType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value)
  if (result.success) return result.data
  const [field] = result.error.issues[0]?.path ?? []
  const problem = field === undefined ? 'is not a JSON object' : `lacks a valid ${quoted(String(field))}`
  throw new Refusal(400, 'bad-message', `${what} ${problem}`, 'Use the same release of certlet on both sides.')
}

/** Tells the caller of an error that its own input caused. */
export function refusing<T>(status: number, work: () => T): T {
  try {
    return work()
  } catch (error) {
    throw error instanceof CertletError ? new Refusal(status, error.code, error.message, error.hint) : error
  }
}

/** The key of a CSR that asks for nothing beyond what the node is granted. */
export function servingKey(pem: string, node: string, granted: readonly string[]): KeyObject {
  const request = refusing(400, () => readRequest(pem))
  const hint = 'Send a request that asks for nothing: the service chooses the names.'
  if (request.asksForCa) throw new Refusal(403, 'ca-requested', 'the request asks to be a CA', hint)
  const own = nodeUser(node)
  const subject = request.commonName?.toLowerCase() ?? ''
  const others = [
    ...(subject.startsWith('system:') && subject !== own && subject !== commonName(own) ? [subject] : []),
    ...request.organisations.filter((group) => group !== 'system:nodes'),
    ...request.sans.filter((name) => !granted.includes(name)),
    ...request.otherNames,
  ]
  if (others.length === 0) return request.publicKey
  const message = `the request asks for ${printable(shorten(listed(others, 5)))}, which ${node} is not granted`
  throw new Refusal(403, 'name-not-granted', message, hint)
}

const sha256 = (bytes: Buffer): string => createHash('sha256').update(bytes).digest('hex')

export const hashOfKey = (key: KeyObject): string => sha256(der.encode(keyInfoOf(key)))

/** The hash of the key that is said to have signed. */
export const shownKey = ({ publicKey = '' }: Evidence): string => sha256(Buffer.from(publicKey, 'base64'))

/** The hash of the key that signed, if it is one of `known`. No other key is even parsed. */
export function signerOf(statement: Buffer, evidence: Evidence, known: readonly unknown[]): string | undefined {
  const hash = shownKey(evidence)
  if (!known.includes(hash)) return undefined
  const key = Buffer.from(evidence.publicKey ?? '', 'base64')
  const signature = Buffer.from(evidence.signature ?? '', 'base64')
  return verify('sha256', statement, createPublicKey({ key, format: 'der', type: 'spki' }), signature)
    ? hash
    : undefined
}
