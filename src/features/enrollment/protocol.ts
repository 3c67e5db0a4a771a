import * as z from 'zod/mini'
import { sha256Hex } from '../../lib/digest.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { KEY_TYPES } from '../../lib/x509/keys.js'

/** Each is a POST of JSON. A refusal is a 4xx or 5xx with {"error": {code, message, hint}}. */
export const ROUTES = {
  challenge: '/v1/challenge',
  enroll: '/v1/enroll',
  check: '/v1/check',
  renew: '/v1/renew',
} as const
export type SignedRoute = Exclude<keyof typeof ROUTES, 'challenge'>

/** The URI SAN in the service's certificate. A node's certificate has only DNS names and addresses. */
export const SERVICE_IDENTITY = 'urn:certlet:enrollment'

/** How an agent that has no CA file identifies a CA: by the digest of its public key. */
export const pinOf = ({ publicKey }: Certificate): string =>
  `sha256:${sha256Hex(publicKey.export({ format: 'der', type: 'spki' }))}`

export const ATTESTORS = ['token', 'host-key', 'aws'] as const
export type AttestorName = (typeof ATTESTORS)[number]

export const MAX_CLAIMS = 256

const text = (limit: number) => z.string().check(z.maxLength(limit))
const name = text(253)
const pem = text(16 * 1024)
const claimed = <T extends z.ZodMiniType>(item: T) => z.array(item).check(z.maxLength(MAX_CLAIMS))

/** The payload is JSON in a string, so that a signature covers its exact bytes. */
export const envelope = z.object({ payload: z.string(), evidence: z.record(z.string(), z.string()) })
export type Evidence = z.infer<typeof envelope>['evidence']

/** What a key signs. The prefix keeps the signature from meaning anything on another route, or in TLS or SSH. */
export function statement(route: SignedRoute, payload: string): Buffer {
  return Buffer.from(`certlet-agent-v1 ${route}\n${payload}`)
}

/** The addresses that the node says it has. */
const claims = z.object({
  interfaces: claimed(z.object({ address: name, device: z.optional(text(64)), temporary: z.boolean() })),
  /** Its kubelet's --node-ip. */
  dialled: claimed(name),
  apiEndpoint: z.optional(name),
})
export type Claims = z.infer<typeof claims>

export const challengeAnswer = z.object({
  /** Good for one request, within two minutes. */
  challenge: text(256),
  keyType: z.enum(KEY_TYPES),
  /** The kubelet CAs in PEM, the signing one first. */
  bundle: z.string(),
})
export type ChallengeAnswer = z.infer<typeof challengeAnswer>

export const enrollPayload = z.object({
  attestor: z.enum(ATTESTORS),
  name,
  /** Required, except with a token. */
  challenge: z.optional(text(256)),
  /** A CSR for the serving certificate. */
  request: pem,
  /** A CSR for the kubelet's client certificate, with another key. */
  clientRequest: z.optional(pem),
  claims,
})
export type EnrollPayload = z.infer<typeof enrollPayload>

/**
 * Asks whether a renewal is due, and confirms that the signing key's certificate is installed.
 * On this route and on `renew`, the evidence is `publicKey` (SPKI) and `signature` (over SHA-256), both in base64.
 */
export const checkPayload = z.object({
  name,
  challenge: text(256),
  /** The fingerprints of the CAs in the node's kubelet-ca.crt. */
  holds: z.array(text(64)).check(z.maxLength(16)),
  /** The signing key's certificate, in case the service has lost its record of it. */
  certificate: z.optional(pem),
  /** A problem that only the node can see, such as a kubelet that serves another certificate. */
  complaint: z.optional(text(500)),
  /** Why the certificate that it was last given is not in use. */
  failure: z.optional(text(500)),
  claims,
})
export type CheckPayload = z.infer<typeof checkPayload>

export const checkAnswer = z.object({
  /** Why it should renew now, if it should. */
  due: z.optional(z.string()),
  renewAfter: z.string(),
  bundle: z.string(),
  /** What would be issued now. Only the node knows whether its kubelet can use that type of key. */
  profile: z.optional(z.object({ keyType: z.enum(KEY_TYPES), lifetimeMs: z.number() })),
  /** Every CA that the folder ever had, so that the node can tell a retired CA from a foreign one. */
  formerCas: z.array(z.string()),
  controlPlane: z.boolean(),
})
export type CheckAnswer = z.infer<typeof checkAnswer>

/** While every renewal slot is taken, the answer is 429 with the code "renewals-busy" and a Retry-After. */
export const renewPayload = z.object({ name, challenge: text(256), request: pem, claims })
export type RenewPayload = z.infer<typeof renewPayload>

const clientGrant = z.object({
  certificate: z.string(),
  /** The API server's URL, and the CA of its certificate in PEM. */
  server: z.string(),
  clusterCa: z.string(),
})
export type ClientGrant = z.infer<typeof clientGrant>

/** The answer to `enroll` and to `renew`. */
export const grant = z.object({
  name,
  /** In PEM, the leaf first. */
  chain: z.string(),
  bundle: z.string(),
  controlPlane: z.boolean(),
  leftOut: z.array(z.object({ name: z.string(), reason: z.string() })),
  client: z.optional(clientGrant),
})
export type Grant = z.infer<typeof grant>

/** A token reads certlet1.ID.SECRET.NODE, with the ID and the secret in hex. */
export function parseToken(token: string): { id: string; secret: string; name: string } | undefined {
  const [, id, secret, node] = /^certlet1\.([0-9a-f]{12})\.([0-9a-f]{64})\.([a-z0-9_:.-]{1,253})$/.exec(token) ?? []
  return id && secret && node ? { id, secret, name: node } : undefined
}
