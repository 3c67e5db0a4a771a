import { createHash } from 'node:crypto'
import type { IssuedToAgent } from '../../../core/folder/model.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type NodeNames, UNVERIFIED } from './names.js'

interface RenewalFacts {
  certificate: IssuedToAgent
  signingCa: Certificate
  choice: NodeNames
  /** The address from which the node has connected now. */
  source: string
  /** The address at which the node was seen before, if it still claims it. */
  address: string | undefined
  complaint: string | undefined
  now: Date
}

/** After 45% to 55% of the lifetime, depending on the serial, so that nodes that enrolled together renew apart. */
export function renewAfter({ serial, issuedAt, notAfter }: IssuedToAgent, signingCa: Certificate): Date {
  const [start, end] = [Date.parse(issuedAt), Date.parse(notAfter)]
  // It ends with the CA. A new one would last no longer, and renewals would come ever faster.
  if (end === signingCa.notAfter.getTime()) return new Date(end)
  const jitter = createHash('sha256').update(serial).digest().readUInt32BE() / 2 ** 32
  return new Date(start + (end - start) * (0.45 + 0.1 * jitter))
}

/** Why a node should renew now, if it should. */
export function renewalReason(facts: RenewalFacts): string | undefined {
  const { certificate, signingCa, complaint, now } = facts
  if (certificate.issuer !== signingCa.fingerprint) return 'its certificate is from another CA than the current one'
  const aged = now >= renewAfter(certificate, signingCa) ? 'its certificate has reached its renewal age' : undefined
  return nameDrift(facts) ?? aged ?? (complaint || undefined)
}

/** A node with several addresses may connect from each in turn. That must not count, or it would renew for ever. */
function nameDrift({ certificate, choice, source, address }: RenewalFacts): string | undefined {
  const { sans } = certificate
  const { names, given, withheld, claimed } = choice
  const stayed = address !== undefined && claimed.has(address) && sans.includes(address)
  const missing = [...names, ...withheld.map(({ name }) => name)].filter(
    (name) => !sans.includes(name) && !(stayed && name === source && !given.includes(name)),
  )
  if (missing.length > 0) return `its certificate lacks ${listed(missing, 5)}`
  const unwanted = sans.filter((name) => isUnwanted(name, certificate, choice))
  return unwanted.length > 0 ? `its certificate holds ${listed(unwanted, 5)}, which it should not` : undefined
}

/** A name that the service merely cannot verify this time may stay in the certificate. */
export const isUnwanted = (name: string, { sans }: IssuedToAgent, { names, leftOut }: NodeNames): boolean =>
  sans.includes(name) &&
  !names.includes(name) &&
  !leftOut.some((each) => each.name === name && each.reason === UNVERIFIED)
