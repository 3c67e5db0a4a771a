import { CertletError } from '../../lib/errors.js'
import type { Context } from '../context/context.js'
import { hasLogin, usesSigner } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'
import { enrollmentStateOf, REENROLL_HINT } from './certificate-manager.js'

interface RenewalObstacle {
  detail: string
  remedy: string
}

function underAlias(name: string, nodeName: string): RenewalObstacle {
  return {
    detail: `its Node is named ${nodeName}, and the signer knows a node by that name alone`,
    remedy:
      `record it under that name: certlet node remove ${name}; certlet node import --from-cluster; ` +
      `certlet node edit ${nodeName} --managed-by signer, with any --extra-sans`,
  }
}

/** Why its agent or the signer will not renew a node, even if its certificate is good today. */
export function whyCannotRenew(
  context: Context,
  spec: NodeSpec,
  nodeName = context.cluster.node(spec.name)?.name,
): RenewalObstacle | undefined {
  const { name } = spec
  if (usesSigner(spec)) return nodeName && nodeName !== name ? underAlias(name, nodeName) : undefined
  if (hasLogin(spec) || !context.folder.enrollments.isRevoked(enrollmentStateOf(context, name))) return undefined
  const detail = 'it cannot renew: its key was revoked, for example by node remove, and its entry is older than that'
  return { detail, remedy: REENROLL_HINT }
}

/** The signer would deny a node that is recorded under an alias. `ownName` is the running kubelet's node name. */
export function refuseAlias(context: Context, name: string, ownName: string | undefined): void {
  const nodeName = context.cluster.node(name)?.name ?? ownName ?? name
  if (nodeName === name) return
  const { detail, remedy } = underAlias(name, nodeName)
  const hint = context.folder.find(name) ? `First ${remedy}.` : `Give it the name ${nodeName}.`
  throw new CertletError('recorded-under-alias', detail, hint)
}
