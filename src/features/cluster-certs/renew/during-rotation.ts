// What a renewal or a rollback may do while the cluster's CAs are being rotated.
import { hasOverlap } from '../../../core/ca-rotation/stages.js'
import { joinReports } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Member } from '../access/member.js'
import type { ClusterRotation } from '../ca/record.js'
import { clusterRotationStatus } from '../ca/status.js'
import type { CaTarget } from '../ca/targets.js'
import type { RenewReport } from './all-nodes.js'
import type { RenewOptions } from './options.js'
import { ordersFor } from './orders.js'

interface Renewal extends RenewOptions {
  targets: readonly CaTarget[]
  accessFlags?: string | undefined
}

export function rotationUnderWay(rotation: ClusterRotation, consequence: string, accessFlags = ''): CertletError {
  const { next } = clusterRotationStatus(rotation, accessFlags)
  const cause = `a CA rotation is under way (${rotation.stage}), so ${consequence}`
  return new CertletError('rotation-under-way', cause, `Continue the rotation with: ${next}`)
}

/** In every other stage, nodes differ in what they trust, and only the rotation knows in which order to change them. */
const allowsRenewal = (rotation: ClusterRotation): boolean => rotation.stage === 'overlap' && hasOverlap(rotation)

/** Returns the report of a run that pauses, and nothing for one that may go on. Throws for any other. */
export function pauseOrRefuse(
  rotation: ClusterRotation,
  chosen: readonly Pick<Member, 'spec' | 'pki'>[],
  options: Renewal,
): RenewReport | undefined {
  // A new name is asked for, so to pause would report it as added.
  if (options.ifNeeded && !options.sans) return paused(rotation, chosen, options)
  if (!allowsRenewal(rotation)) throw rotationUnderWay(rotation, 'nothing is renewed', options.accessFlags)
  return undefined
}

function paused(
  rotation: ClusterRotation,
  chosen: readonly Pick<Member, 'spec' | 'pki'>[],
  options: Renewal,
): RenewReport {
  // In the overlap, a leaf that misses its target is a fault: kubeadm may have dropped the cross-certificate.
  const targets = allowsRenewal(rotation) ? options.targets : []
  const due = chosen.flatMap(({ spec, pki }) =>
    ordersFor(pki, { ...options, targets }).map(({ leaf }) => `${leaf.name} on ${spec.name}`),
  )
  if (due.length === 0) {
    const { message, hint } = rotationUnderWay(rotation, 'automatic renewal is paused', options.accessFlags)
    return {
      ...joinReports(),
      error: undefined,
      notices: [`Nothing is due on the control planes; ${message}. ${hint}`],
    }
  }
  const { code, message, hint } = rotationUnderWay(
    rotation,
    `these are due and were not renewed: ${listed(due, 5)}`,
    options.accessFlags,
  )
  const remedy = allowsRenewal(rotation) ? `Run this without --if-needed. ${hint}` : hint
  return { ...joinReports(), error: new CertletError(code, message, remedy), notices: [] }
}
