// A CA rotation does not reach these nodes. It tells the operator of them, and waits for them where it must.
import type { NodeSpec } from '../../cluster/model.js'
import { CertletError } from '../../errors.js'
import { listed } from '../../text.js'
import type { Certificate } from '../../x509/certificate.js'
import type { Run } from '../run.js'
import { type Steward, stewardOf } from './steward.js'

/** The names of those of `specs` that have a steward, by steward. */
export function bySteward(specs: readonly NodeSpec[]): [Steward, string[]][] {
  const groups = new Map<Steward, string[]>()
  for (const spec of specs) {
    const steward = stewardOf(spec)
    if (steward)
      groups
        .set(steward, groups.get(steward) ?? [])
        .get(steward)
        ?.push(spec.name)
  }
  return [...groups]
}

/** By the record alone. */
export function isStillToRenew({ folder, cas }: Run, spec: NodeSpec): boolean {
  const issuers = stewardOf(spec)?.issuers(folder.memory.get(spec.name)) ?? []
  return issuers.some((issuer) => issuer !== cas.bundle[0].fingerprint)
}

/** `overlap` says whether the CA that they trust still vouches for the one that signs. */
export function howTheyRenew(specs: readonly NodeSpec[], overlap: boolean): string[] {
  return bySteward(specs).map(([steward, names]) => {
    const how = overlap ? `Each does so ${steward.occasion}.` : `None can by itself: ${steward.rescue}`
    return `Still to renew: ${listed(names, 20)}. ${how}`
  })
}

/** Refuses to let a CA sign while that would cut nodes off from their renewals. */
export function refuseWhileLacking({ folder }: Run, ca: Certificate): void {
  folder.memory.refresh()
  const [first] = bySteward(folder.nodes.filter((spec) => stewardOf(spec)?.lacks(folder.memory.get(spec.name), ca)))
  if (!first) return
  const [steward, names] = first
  throw new CertletError(
    'nodes-lag',
    `${ca.subject} has yet to reach ${listed(names, 20)}, which could not renew once it signs`,
    `Each fetches it ${steward.occasion}; then run this again. Forget those that are gone with certlet node remove.`,
  )
}
