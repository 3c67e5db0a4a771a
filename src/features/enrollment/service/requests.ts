// Reads and checks what a client has sent: the request, its CSRs and its signature.

import { createPublicKey, type KeyObject, verify } from 'node:crypto'
import type * as z from 'zod/mini'
import type { NodeState } from '../../../core/folder/model.js'
import { forbidden, Refusal, type RouteRequest } from '../../../core/service/http.js'
import type { Fields } from '../../../core/service/log.js'
import { sha256Hex } from '../../../lib/digest.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { listed, printable, quoted, shorten } from '../../../lib/text.js'
import * as der from '../../../lib/x509/der.js'
import { commonName } from '../../../lib/x509/issue.js'
import { normalizeName } from '../../../lib/x509/names.js'
import { keyInfoOf } from '../../../lib/x509/public-key.js'
import { type CertificateRequest, readRequest } from '../../../lib/x509/request.js'
import { NODES_GROUP, nodeUser } from '../../../lib/x509/subject.js'
import { type Evidence, envelope, type SignedRoute, statement } from '../protocol.js'

export interface SignedRequest<Payload> {
  /** Its `name` is normalised. */
  payload: Payload
  /** What the client must have signed. */
  statement: Buffer
  evidence: Evidence
  source: string
  /** The fields of the request's line in the log. Its handler fills them in as it learns them. */
  audit: Fields
}

export function readSignedRequest<Payload extends { name: string }>(
  route: SignedRoute,
  schema: z.ZodMiniType<Payload>,
  { body, source }: RouteRequest,
): SignedRequest<Payload> {
  const { payload: text, evidence } = validate(envelope, body, 'the body')
  const payload = validate(schema, parseJson(text), 'the payload')
  const name = normalizeName(payload.name)
  // The name is not quoted, as it may be a token in the wrong field.
  if (name === undefined) throw new Refusal(400, 'bad-name', 'the name is not a DNS name', "Check the node's name.")
  return { payload: { ...payload, name }, statement: statement(route, text), evidence, source, audit: { node: name } }
}

function validate<T>(schema: z.ZodMiniType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value)
  if (result.success) return result.data
  const [field] = result.error.issues[0]?.path ?? []
  const problem = field === undefined ? 'is not a JSON object' : `lacks a valid ${quoted(String(field))}`
  throw new Refusal(400, 'bad-message', `${what} ${problem}`, 'Use the same release of certlet on both sides.')
}

/** Runs `work`, and sends any CertletError to the client, whose input caused it. */
export function refusing<T>(status: number, work: () => T): T {
  try {
    return work()
  } catch (error) {
    throw error instanceof CertletError ? new Refusal(status, error.code, error.message, error.hint) : error
  }
}

/** Returns the CSR's key. Refuses a CSR that asks for more than the node is granted. */
export function checkServingRequest(pem: string, node: string, granted: readonly string[]): KeyObject {
  const request = refusing(400, () => readRequest(pem))
  const hint = 'Send a request that asks for nothing: the service chooses the names.'
  if (request.asksForCa) throw forbidden('ca-requested', 'the request asks to be a CA', hint)
  const own = nodeUser(node)
  const subject = request.commonName?.toLowerCase() ?? ''
  const others = [
    ...(subject.startsWith('system:') && subject !== own && subject !== commonName(own) ? [subject] : []),
    ...request.organisations.filter((group) => group !== NODES_GROUP),
    ...request.sans.filter((name) => !granted.includes(name)),
    ...request.otherNames,
  ]
  if (others.length === 0) return request.publicKey
  const message = `the request asks for ${printable(shorten(listed(others, 5)))}, which ${node} is not granted`
  throw forbidden('name-not-granted', message, hint)
}

/** Returns the CSR's key. Kubernetes copies the subject into the certificate, so only this binds it to the node. */
export function checkClientRequest(pem: string, node: string): KeyObject {
  const hint = 'Let "certlet agent enroll --client-cert" make the request.'
  const refusal = (cause: string) =>
    new Refusal(400, 'bad-request', `the request for a client certificate is refused: ${cause}`, hint)
  let request: CertificateRequest
  try {
    request = readRequest(pem)
  } catch (error) {
    throw refusal(asCertletError(error).message.replace('the certificate request is refused: ', ''))
  }
  const { organisations, sans, otherNames } = request
  if (request.commonName !== nodeUser(node)) throw refusal(`its common name is not ${nodeUser(node)}`)
  if (organisations.length !== 1 || organisations[0] !== NODES_GROUP)
    throw refusal(`its organisation is not ${NODES_GROUP} alone`)
  if (sans.length + otherNames.length > 0) throw refusal('it asks for alternative names')
  if (request.asksForCa) throw refusal('it asks to be a CA')
  return request.publicKey
}

export const hashOfKey = (key: KeyObject): string => sha256Hex(der.encode(keyInfoOf(key)))

/** The hash of the key that the client says it signed with. */
export const presentedKeyHash = ({ publicKey = '' }: Evidence): string => sha256Hex(Buffer.from(publicKey, 'base64'))

/** Call it only once the presented key's hash is known, so that an unknown key is never parsed. */
export function hasValidSignature({ statement, evidence }: SignedRequest<unknown>): boolean {
  const spki = Buffer.from(evidence.publicKey ?? '', 'base64')
  const key = createPublicKey({ key: spki, format: 'der', type: 'spki' })
  return verify('sha256', statement, key, Buffer.from(evidence.signature ?? '', 'base64'))
}

/** The hashes of the keys by which the folder knows a node. */
export const keysOf = ({ enrollment }: NodeState): unknown[] => [enrollment?.current?.key, enrollment?.pending?.key]
