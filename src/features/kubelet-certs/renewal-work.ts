import type { Context } from '../../core/context/context.js'
import { noLoginError, usesSigner } from '../../core/folder/managers.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import type { RolloutPlan } from '../../core/rollout/plan.js'
import type { Job } from '../../core/rollout/roll-out.js'
import { type CertletError, codeOf } from '../../lib/errors.js'
import { ClientGuard } from '../trust/index.js'
import { getsCaKey } from './ca-sync.js'
import { Renewal, type RenewPolicy } from './renew.js'

/**
 * Renews the plan's nodes. The CA key is opened only if one of them needs it.
 * `obstacle` is set if the signer would not answer a kubelet's CSR.
 */
export async function renewalWork(
  context: Context,
  plan: RolloutPlan,
  options: RenewOptions,
  policy: RenewPolicy,
  obstacle?: CertletError,
): Promise<Job['work']> {
  const needsKey = plan.specs.some((spec) => !usesSigner(spec) || getsCaKey(context, spec))
  const renewal = needsKey ? await Renewal.open(context, options, policy) : undefined
  const { onlyIfNeeded: need } = policy
  const clientGuard = renewal?.clientGuard ?? new ClientGuard(context)
  const asking = {
    ...options,
    clientGuard,
    keyPem: renewal?.signer.keyPem,
    ifNeeded: !!need,
    issuer: need?.issuer,
    obstacle,
  }
  return async (node, task) => {
    if (usesSigner(node.spec))
      return (await import('./mode/signer-renewal.js')).renewThroughSigner(context, node, task, asking)
    if (!renewal) throw noLoginError(node.spec)
    return renewal.renew(node, task).catch(async (error: unknown) => {
      if (codeOf(error) !== 'server-tls-bootstrap' || !options.restart) throw error
      const mode = await (await import('./mode/to-files.js')).planUndoOfMove(node, await node.inspect())
      if (!mode) throw error
      return renewal.renewAlong(mode, node, task)
    })
  }
}
