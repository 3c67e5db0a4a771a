// Nodes that an agent or the signer renews. A CA rotation does not reissue to them; it reports them and waits.

import type { Context } from '../../../core/context/context.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { certificateManagerOf, neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import { MANUAL_RENEWAL_HINT } from '../../../core/managers/signer-nodes.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'

/** Judges by the folder's records. They list no issuer for a node that has yet to enroll, and nothing for the signer's. */
export function isStillToRenew({ folder, cas }: Pick<Context, 'folder' | 'cas'>, spec: NodeSpec): boolean {
  const [manager, state] = [certificateManagerOf(spec), folder.state.get(spec.name)]
  if (!manager || usesSigner(spec) || neverHadCertificate(spec, state)) return false
  const issuers = manager.issuers(state)
  return issuers.length === 0 || issuers.some((issuer) => issuer !== cas.bundle[0].fingerprint)
}

/** How the self-renewing nodes among `specs` get a certificate from `ca`. `overlap`: the CA that they trust is still valid. */
export function renewalInstructions(
  folder: ClusterFolder,
  specs: readonly NodeSpec[],
  ca: Certificate,
  overlap: boolean,
): string[] {
  const instructionFor = (spec: NodeSpec): string => {
    const [manager, state] = [certificateManagerOf(spec), folder.state.get(spec.name)]
    if (!manager) return ''
    const usual = `Each does so ${manager.nextRenewal}.`
    if (usesSigner(spec))
      return `${usual} Sooner, ${folder.find(spec.name) ? `${manager.replaceHint}; or ` : ''}${MANUAL_RENEWAL_HINT}.`
    if (manager.notEnrolled(state)) return `Nothing renews them until you run, ${manager.setupHint}.`
    const rescue = manager.reenrollHint(state) ?? (!overlap && manager.lacksCa(state, ca) && manager.newCaHint)
    if (rescue) return `They cannot renew by themselves: ${rescue}.`
    // A node that has had a certificate from this CA may see no reason to renew.
    return manager.issuers(state).includes(ca.fingerprint) ? `Run, ${manager.replaceHint}.` : usual
  }
  return [...groupBy(specs, instructionFor)].flatMap(([instruction, nodes]) =>
    instruction ? `Still to renew: ${listed(namesOf(nodes), 20)}. ${instruction}` : [],
  )
}

/** A node that does not trust a CA could not renew once that CA signs. */
export function refuseUntilNodesHaveCa(folder: ClusterFolder, ca: Certificate): void {
  folder.state.refresh()
  const lacking = folder.nodes.filter((spec) => certificateManagerOf(spec)?.lacksCa(folder.state.get(spec.name), ca))
  const manager = lacking[0] && certificateManagerOf(lacking[0])
  if (!manager) return
  throw new CertletError(
    'nodes-lag',
    `${ca.subject} has yet to reach ${listed(namesOf(lacking), 20)}, which could not renew once it signs`,
    `Each fetches it ${manager.nextRenewal}; then run this again. Remove those that are gone with certlet node remove.`,
  )
}
