// What a renewal or a rollback may do while the cluster's CAs are being rotated.
import { describeStage } from '../../../core/ca-rotation/describe.js'
import { hasOverlap } from '../../../core/ca-rotation/stages.js'
import { joinReports } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Member } from '../access/member.js'
import type { ClusterRotation } from '../ca/record.js'
import type { RenewReport } from './all-nodes.js'
import type { RenewOptions } from './options.js'
import { ordersFor } from './orders.js'

const COMMAND = 'certlet cluster ca rotate'

export function rotationUnderWay(rotation: ClusterRotation, consequence: string): CertletError {
  const { next } = describeStage(rotation, COMMAND)
  const cause = `a CA rotation is under way (${rotation.stage}), so ${consequence}`
  return new CertletError('rotation-under-way', cause, `Continue the rotation with: ${next}`)
}

/** In every other stage, nodes differ in what they trust, and only the rotation knows in which order to change them. */
const allowsRenewal = (rotation: ClusterRotation): boolean => rotation.stage === 'overlap' && hasOverlap(rotation)

/** Returns the report of a run that pauses, and nothing for one that may go on. Throws for any other. */
export function pauseOrRefuse(
  rotation: ClusterRotation,
  chosen: readonly Pick<Member, 'spec' | 'pki'>[],
  options: RenewOptions,
): RenewReport | undefined {
  // A new name is asked for, so to pause would report it as added.
  if (options.ifNeeded && !options.sans) return paused(rotation, chosen, options)
  if (!allowsRenewal(rotation)) throw rotationUnderWay(rotation, 'nothing is renewed')
  return undefined
}

function paused(
  rotation: ClusterRotation,
  chosen: readonly Pick<Member, 'spec' | 'pki'>[],
  options: RenewOptions,
): RenewReport {
  const due = chosen.flatMap(({ spec, pki }) =>
    ordersFor(pki, { ...options, targets: [] }).map(({ leaf }) => `${leaf.name} on ${spec.name}`),
  )
  if (due.length === 0) {
    const { message, hint } = rotationUnderWay(rotation, 'automatic renewal is paused')
    return {
      ...joinReports(),
      error: undefined,
      notices: [`Nothing is due on the control planes; ${message}. ${hint}`],
    }
  }
  const { code, message, hint } = rotationUnderWay(rotation, `these are due and were not renewed: ${listed(due, 5)}`)
  const remedy = allowsRenewal(rotation) ? `Run this without --if-needed. ${hint}` : hint
  return { ...joinReports(), error: new CertletError(code, message, remedy), notices: [] }
}
