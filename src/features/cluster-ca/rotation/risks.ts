// What keeps a rotation from beginning unless the operator passes --force.
import { InputError } from '../../../lib/errors.js'
import { listed, printable } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaCopy, type Member, readClusterStatus } from '../../cluster-certs/index.js'
import type { NamedCa } from '../choose.js'
import { OWN_TOKEN_KEY } from '../keys/present.js'
import { findTokenKeyOf } from '../keys/token-keys.js'
import type { RotationRun } from './run.js'

/** One --force accepts them all, so one error names them all. */
export async function refuseRisks(run: RotationRun, cas: readonly NamedCa[], ofPods?: InputError): Promise<void> {
  const cluster = cas.find(({ name }) => name === 'ca')?.certificate
  const risks = [
    cluster && (await riskToKubelets(run, cluster)),
    await riskOfTokenKey(run.controlPlanes.members, cas),
    ofPods,
  ].filter((risk) => risk !== undefined)
  if (!risks[0]) return
  const causes = risks.map(({ message }) => message).join('; and ')
  throw new InputError(risks[0].code, causes, risks.map(({ hint }) => hint).join(' '))
}

/** A rotation does not reissue what kubelets serve, and the API server reads their CA only at its start. */
async function riskToKubelets({ context, controlPlanes }: RotationRun, ca: Certificate) {
  const verifiesKubelets = ({ certificates, readBy }: CaCopy): boolean =>
    sharesCa(certificates, [ca]) && readBy.some(({ flag }) => flag === 'kubelet-certificate-authority')
  const verifying = controlPlanes.members.filter(({ pki }) => pki.caCopies.some(verifiesKubelets))
  const { rows } = await readClusterStatus(context, controlPlanes, { names: [] })
  const serving = rows.filter(
    ({ kind, inUse, certificate }) => kind === 'kubelet-serving' && (inUse ?? certificate)?.isSignedBy(ca),
  )
  const names = new Set([...verifying.map(({ spec }) => spec.name), ...serving.map(({ node }) => node)])
  if (names.size === 0) return undefined
  return new InputError(
    'kubelets-on-cluster-ca',
    `on ${listed([...names].sort(), 3)}, the kubernetes CA also vouches for what kubelets serve, so logs, exec and metrics could fail`,
    'Give the kubelets a CA of their own first, with certlet setup. Or pass --force, replace their serving certificates yourself, and restart the API servers.',
  )
}

async function riskOfTokenKey(members: readonly Member[], cas: readonly NamedCa[]) {
  const certificates = cas.map(({ certificate }) => certificate)
  for (const member of members) {
    const path = await findTokenKeyOf(member, certificates)
    if (!path) continue
    return new InputError(
      'token-key-is-ca-key',
      `on ${member.spec.name}, ${printable(path)} is a copy of a CA's key, so that key would stay and go on signing service-account tokens`,
      `${OWN_TOKEN_KEY} Or pass --force, and do that afterwards.`,
    )
  }
  return undefined
}
