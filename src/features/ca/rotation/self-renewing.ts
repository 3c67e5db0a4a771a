// A CA rotation does not reach these nodes. It tells the operator of them, and waits for them where it must.

import type { Context } from '../../../core/context/context.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { certificateManagerOf, neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import { MANUAL_RENEWAL_HINT } from '../../../core/managers/signer-nodes.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'

/** By the record alone, in which a node that was handed over and not taken on has no issuer. A signer leaves none. */
export function isStillToRenew({ folder, cas }: Context, spec: NodeSpec): boolean {
  const [steward, memory] = [certificateManagerOf(spec), folder.state.get(spec.name)]
  if (!steward || usesSigner(spec) || neverHadCertificate(spec, memory)) return false
  const issuers = steward.issuers(memory)
  return issuers.length === 0 || issuers.some((issuer) => issuer !== cas.bundle[0].fingerprint)
}

/** How those of `specs` that have a steward get to `coming`. `overlap` says whether they can still verify their way there. */
export function renewalInstructions(
  { folder }: Context,
  specs: readonly NodeSpec[],
  coming: Certificate,
  overlap: boolean,
): string[] {
  const groups = new Map<string, string[]>()
  for (const spec of specs) {
    const [steward, memory] = [certificateManagerOf(spec), folder.state.get(spec.name)]
    if (!steward) continue
    let how = `Each does so ${steward.nextRenewal}.`
    if (usesSigner(spec))
      how += ` Sooner, ${folder.find(spec.name) ? `${steward.replaceHint}; or ` : ''}${MANUAL_RENEWAL_HINT}.`
    else if (steward.notEnrolled(memory)) how = `Nothing renews them until you run, ${steward.setupHint}.`
    else if (steward.reenrollHint(memory)) how = `None can by itself: ${steward.reenrollHint(memory)}.`
    else if (!overlap && steward.lacksCa(memory, coming)) how = `None can by itself: ${steward.newCaHint}.`
    // With a leaf of that CA already, it may see no reason to renew.
    else if (steward.issuers(memory).includes(coming.fingerprint)) how = `Run, ${steward.replaceHint}.`
    groups
      .set(how, groups.get(how) ?? [])
      .get(how)
      ?.push(spec.name)
  }
  return [...groups].map(([how, names]) => `Still to renew: ${listed(names, 20)}. ${how}`)
}

/** Refuses to let a CA sign while that would cut nodes off from their renewals. */
export function refuseWhileLacking({ folder }: Context, ca: Certificate): void {
  folder.state.refresh()
  const lacking = folder.nodes.filter((spec) => certificateManagerOf(spec)?.lacksCa(folder.state.get(spec.name), ca))
  const steward = lacking[0] && certificateManagerOf(lacking[0])
  if (!steward) return
  const names = lacking.map(({ name }) => name)
  throw new CertletError(
    'nodes-lag',
    `${ca.subject} has yet to reach ${listed(names, 20)}, which could not renew once it signs`,
    `Each fetches it ${steward.nextRenewal}; then run this again. Forget those that are gone with certlet node remove.`,
  )
}
