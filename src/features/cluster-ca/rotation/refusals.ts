// What keeps a rotation from beginning, or a command from continuing the one under way.

import { describeStage } from '../../../core/ca-rotation/describe.js'
import { stageToAbort } from '../../../core/ca-rotation/order.js'
import { namesOf } from '../../../lib/collections.js'
import { HOUR } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaCopy, CaName, CaRecord, ClusterContext, ClusterRotation, Member } from '../../cluster-certs/index.js'
import type { NamedCa } from '../choose.js'
import { caWordsOf } from '../flags.js'
import { refuseUnreplaceable } from '../keys/present.js'
import type { RotateOptions } from './run.js'

const SHORTEST_LIFETIME_MS = HOUR

export function refuseToBegin(
  members: readonly Member[],
  cas: readonly NamedCa[],
  record: CaRecord | undefined,
  { compromised, force, lifetimeMs }: RotateOptions,
): void {
  if (lifetimeMs < SHORTEST_LIFETIME_MS)
    throw new InputError(
      'bad-flag',
      'with this --lifetime, the new CAs could expire during the rotation',
      'Give at least 1h.',
    )
  refuseUnreplaceable(members, namesOf(cas), { compromised })
  if (!compromised && record?.changes.some(({ kind, publishedAt }) => kind === 'extended' && !publishedAt)) {
    const hint = 'Complete it first. certlet cluster status prints the command that does.'
    throw new InputError('extension-under-way', 'an extension of the CAs is unfinished', hint)
  }
  const cluster = cas.find(({ name }) => name === 'ca')?.certificate
  if (cluster && !force) refuseKubeletsOn(cluster, members)
}

/** A rotation does not reissue what kubelets serve, and the API server reads their CA only at its start. */
function refuseKubeletsOn(ca: Certificate, members: readonly Pick<Member, 'spec' | 'pki'>[]): void {
  const verifiesKubelets = ({ certificates, readBy }: CaCopy): boolean =>
    sharesCa(certificates, [ca]) && readBy.some(({ flag }) => flag === 'kubelet-certificate-authority')
  const found = members.find(({ pki }) => pki.kubeletServing?.isSignedBy(ca) || pki.caCopies.some(verifiesKubelets))
  if (!found) return
  throw new InputError(
    'kubelets-on-cluster-ca',
    `on ${found.spec.name}, the kubernetes CA also vouches for what kubelets serve, so logs, exec and metrics could fail`,
    'Give the kubelets a CA of their own first, with certlet setup. Or pass --force, replace their serving certificates yourself, and restart the API servers.',
  )
}

export function refuseOtherCas({ cas }: ClusterRotation, named: readonly CaName[]): void {
  if (named.length === 0 || (named.length === cas.length && cas.every(({ name }) => named.includes(name)))) return
  const cause = `the rotation under way is of other CAs than --ca names: ${caWordsOf(cas)}`
  throw new InputError('other-rotation', cause, 'Leave out --ca to continue it. Another can begin once it has ended.')
}

export function refuseCompromisedByPod(context: ClusterContext, members: readonly Member[]): void {
  if (!usesPods(context, members)) return
  throw new InputError(
    'usage',
    '--compromised ends the login by which certlet starts its pods, so it cannot reach nodes by pod',
    'Name every control plane for SSH, as in: --control-plane ops@cp-1 --control-plane ops@cp-2',
  )
}

export const usesPods = ({ connections }: ClusterContext, members: readonly Member[]): boolean =>
  members.some(({ spec }) => connections.usesPod(spec))

export function refuseLateAbort(rotation: ClusterRotation, command: string): void {
  if (stageToAbort(rotation) !== 'republishing') return
  const cause = "the old CA's clients are being refused already, and an abort would let them in again"
  throw new InputError('too-late-to-abort', cause, `Continue with: ${describeStage(rotation, command).next}`)
}
