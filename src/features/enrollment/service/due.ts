import { createHash } from 'node:crypto'
import type { IssuedToAgent } from '../../../core/folder/model.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type Choice, UNSEEN } from './names.js'

export interface Situation {
  certificate: IssuedToAgent
  signingCa: Certificate
  choice: Choice
  source: string
  /** Where the node was seen before. */
  address: string | undefined
  complaint: string | undefined
  now: Date
}

/** Between 45% and 55% of its life, by its serial: nodes that enrolled together renew apart. */
export function renewAfter({ serial, issuedAt, notAfter }: IssuedToAgent, signingCa: Certificate): Date {
  const [start, end] = [Date.parse(issuedAt), Date.parse(notAfter)]
  // A new one would last no longer, and each renewal would come after half the time of the one before.
  if (end === signingCa.notAfter.getTime()) return new Date(end)
  const jitter = createHash('sha256').update(serial).digest().readUInt32BE() / 2 ** 32
  return new Date(start + (end - start) * (0.45 + 0.1 * jitter))
}

/** Why a node should renew now, if it should. */
export function whyDue(situation: Situation): string | undefined {
  const { certificate, signingCa, complaint, now } = situation
  if (certificate.issuer !== signingCa.fingerprint) return 'its certificate is from another CA than the one that signs'
  const aged = now >= renewAfter(certificate, signingCa) ? 'its certificate has reached the age of renewal' : undefined
  return drift(situation) ?? aged ?? (complaint || undefined)
}

/** A node with several addresses may connect from each in turn. That alone is no drift, or it would renew for ever. */
function drift({ certificate, choice, source, address }: Situation): string | undefined {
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

export const isUnwanted = (name: string, { sans }: IssuedToAgent, { names, leftOut }: Choice): boolean =>
  sans.includes(name) && !names.includes(name) && !leftOut.some((each) => each.name === name && each.reason === UNSEEN)
