import type { Certificate } from '../../../lib/x509/certificate.js'
import { draftExtension } from '../../../lib/x509/successor.js'
import type { ControlPlaneAuthority } from '../../cluster-certs/index.js'

/** The CA's certificate with an end date `lifetimeMs` from now. The CA may have expired. Nothing changes on a node. */
export async function extendedCa(
  ca: Certificate,
  lifetimeMs: number,
  authority: ControlPlaneAuthority,
): Promise<Certificate> {
  const refusal = authority.whyKeyIsUnusable(ca)
  if (refusal) throw refusal
  authority.refuseWrongClocks(lifetimeMs)
  return authority.sign(ca, draftExtension(ca, lifetimeMs))
}
