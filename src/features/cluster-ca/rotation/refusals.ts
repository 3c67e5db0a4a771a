// What keeps a rotation from beginning, or a command from continuing the one under way.

import { describeStage } from '../../../core/ca-rotation/describe.js'
import { stageToAbort } from '../../../core/ca-rotation/order.js'
import { namesOf } from '../../../lib/collections.js'
import { HOUR } from '../../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import {
  type CaName,
  type CaRecord,
  type ClusterRotation,
  ControlPlaneAuthority,
  type Member,
  refuseUneditable,
  USE_SSH,
} from '../../cluster-certs/index.js'
import type { NamedCa } from '../choose.js'
import { caWordsOf } from '../flags.js'
import { refuseUnreplaceable } from '../keys/present.js'
import type { RotateOptions } from './run.js'

const SHORTEST_LIFETIME_MS = HOUR

export const hasExpiredCa = (members: readonly Member[], now = new Date()): boolean =>
  members.some(({ pki }) => pki.cas.some(({ certificates: [signer] }) => signer.notAfter <= now))

export function refuseToBegin(
  members: readonly Member[],
  cas: readonly NamedCa[],
  record: CaRecord | undefined,
  { compromised, lifetimeMs }: RotateOptions,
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
  new ControlPlaneAuthority(members).refuseWrongClocks(lifetimeMs)
  for (const member of members) refuseUneditableOn(member, cas)
}

/** Once it is recorded, a rotation with no overlap has no way back. */
function refuseUneditableOn({ spec, pki }: Member, cas: readonly NamedCa[]): void {
  try {
    for (const { name, certificate } of cas) refuseUneditable(pki, name, certificate)
  } catch (error) {
    const { code, message, hint } = asCertletError(error)
    throw new CertletError(code, `on ${spec.name}, ${message}`, hint)
  }
}

export function refuseOtherCas({ cas }: ClusterRotation, named: readonly CaName[]): void {
  if (named.length === 0 || (named.length === cas.length && cas.every(({ name }) => named.includes(name)))) return
  const cause = `the rotation under way is of other CAs than --ca names: ${caWordsOf(cas)}`
  throw new InputError('other-rotation', cause, 'Leave out --ca to continue it. Another can begin once it has ended.')
}

export function refuseCompromisedByPod(byPod: readonly string[]): void {
  if (byPod.length === 0) return
  const cause = `--compromised ends the logins by which pods start, so it cannot reach ${listed(byPod, 3)} by pod`
  throw new InputError('usage', cause, `${USE_SSH} Repeat the flag for every control plane.`)
}

export function refuseLateAbort(rotation: ClusterRotation, command: string): void {
  if (stageToAbort(rotation) !== 'republishing') return
  const cause = "the old CA's clients are being refused already, and an abort would let them in again"
  throw new InputError('too-late-to-abort', cause, `Continue with: ${describeStage(rotation, command).next}`)
}
