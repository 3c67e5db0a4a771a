// How a certificate differs from the one that would be issued now.
import { namesOf } from '../../lib/collections.js'
import { formatDuration, MINUTE } from '../../lib/duration.js'
import { listed } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { backdating } from '../../lib/x509/issue.js'
import { describeKey, describeKeyType, type KeyType } from '../../lib/x509/keys.js'
import type { NameChoice } from './san-policy.js'

export interface ExpectedNames {
  choice: NameChoice
  holderOf(name: string): string | undefined
  /** Whether `choice` has every name that would be issued. From outside, a node's interfaces cannot be seen. */
  complete?: boolean
}

/** A field that is undefined is not compared. */
export interface Profile {
  issuer: Certificate
  keyType?: KeyType | undefined
  lifetimeMs?: number | undefined
}

/** Vault rounds to seconds, backdates by its own rule, and stops a minute before its CA does. */
const SLACK_MS = 2 * MINUTE

export function nameDrift(leaf: Certificate, expected: ExpectedNames): string | undefined {
  const { choice, complete } = expected
  const missing = [...choice.names, ...namesOf(choice.withheld)].filter((name) => !leaf.sans.includes(name))
  if (missing.length > 0) return `lacks ${listed(missing, 5)}`
  const surplus = complete ? surplusNames(leaf, choice) : []
  return nameOfAnotherNode(leaf, expected) ?? (surplus.length > 0 ? `still holds ${listed(surplus, 5)}` : undefined)
}

export const surplusNames = ({ sans }: Certificate, { names }: NameChoice): string[] =>
  sans.filter((name) => !names.includes(name))

export function nameOfAnotherNode({ sans }: Certificate, { choice, holderOf }: ExpectedNames): string | undefined {
  const taken = sans.find((name) => !choice.given.includes(name) && holderOf(name) !== undefined)
  return taken === undefined ? undefined : `holds ${taken}, which belongs to ${holderOf(taken)}`
}

export function profileDrift(leaf: Certificate, profile: Profile): string | undefined {
  return leaf.isSignedBy(profile.issuer) ? settingsDrift(leaf, profile) : 'is from a CA that no longer signs'
}

export function settingsDrift({ publicKey, notBefore, notAfter }: Certificate, profile: Profile): string | undefined {
  const { issuer, keyType, lifetimeMs } = profile
  if (keyType !== undefined && describeKey(publicKey) !== describeKeyType(keyType))
    return `has an ${describeKey(publicKey)} key, not ${describeKeyType(keyType)}`
  if (lifetimeMs === undefined) return undefined
  const span = notAfter.getTime() - notBefore.getTime()
  const endsWithCa = notAfter.getTime() > issuer.notAfter.getTime() - SLACK_MS
  const tooLong = span > lifetimeMs + backdating(lifetimeMs) + SLACK_MS
  const tooShort = span < lifetimeMs - SLACK_MS && !endsWithCa
  if (!tooLong && !tooShort) return undefined
  return `was issued for ${formatDuration(span - backdating(span))}, not ${formatDuration(lifetimeMs)}`
}
