import { createHash } from 'node:crypto'
import type { IssuedToAgent } from '../../../core/folder/model.js'
import type { NameChoice } from '../../../core/node/san-policy.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { UNVERIFIED } from './names.js'

/** After 45% to 55% of the lifetime, depending on the serial, so that nodes that enrolled together renew apart. */
export function renewAfter({ serial, issuedAt, notAfter }: IssuedToAgent, signingCa: Certificate): Date {
  const [start, end] = [Date.parse(issuedAt), Date.parse(notAfter)]
  // It ends with the CA. A new one would last no longer, and renewals would come ever faster.
  if (end === signingCa.notAfter.getTime()) return new Date(end)
  const jitter = createHash('sha256').update(serial).digest().readUInt32BE() / 2 ** 32
  return new Date(start + (end - start) * (0.45 + 0.1 * jitter))
}

/** Why a node should renew now, if it should. `drift` is from `nameDrift`. */
export function renewalReason(certificate: IssuedToAgent, signingCa: Certificate, drift?: string): string | undefined {
  if (certificate.issuer !== signingCa.fingerprint) return 'its certificate is from another CA than the current one'
  const isAged = new Date() >= renewAfter(certificate, signingCa)
  return drift ?? (isAged ? 'its certificate has reached its renewal age' : undefined)
}

/**
 * The node connects from `source` now. It was seen before at `address`, which it still claims.
 * A node with several addresses may connect from each in turn. That must not count, or it would renew for ever.
 */
export function nameDrift(certificate: IssuedToAgent, choice: NameChoice, source: string, address: string | undefined) {
  const { sans } = certificate
  const { names, given, withheld } = choice
  const stayed = address !== undefined && sans.includes(address)
  const missing = [...names, ...withheld.map(({ name }) => name)].filter(
    (name) => !sans.includes(name) && !(stayed && name === source && !given.includes(name)),
  )
  if (missing.length > 0) return `its certificate lacks ${listed(missing, 5)}`
  const unwanted = sans.filter((name) => isUnwanted(name, certificate, choice))
  return unwanted.length > 0 ? `its certificate holds ${listed(unwanted, 5)}, which it should not` : undefined
}

/** A name that the service merely cannot verify this time may stay in the certificate. */
export const isUnwanted = (name: string, { sans }: IssuedToAgent, { names, leftOut }: NameChoice): boolean =>
  sans.includes(name) &&
  !names.includes(name) &&
  !leftOut.some((each) => each.name === name && each.reason === UNVERIFIED)
