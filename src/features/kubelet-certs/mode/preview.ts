import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { type Job, rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import { codeOf } from '../../../lib/errors.js'
import { ClientGuard } from '../../trust/index.js'
import type { RenewalOptions } from '../renewal.js'
import { inspectMode } from './facts.js'
import { turnToSigner } from './to-signer.js'

/** Notes that `trust apply` must come first, where the plain guard would refuse the node. */
class TrustFirstGuard extends ClientGuard {
  trustFirst = false

  override async checkNewIssuer(...args: Parameters<ClientGuard['checkNewIssuer']>): Promise<string[]> {
    await super.checkNewIssuer(...args).catch((error: unknown) => {
      if (codeOf(error) !== 'client-would-reject' && codeOf(error) !== 'clients-unknown') throw error
      this.trustFirst = true
    })
    return []
  }
}

/** A dry run of the move to the signer, for a caller that will run `trust apply` too. It needs no CA key. */
export async function previewSignerMove(
  context: Context,
  specs: NodeSpec[],
  options: RenewalOptions,
): Promise<{ nodes: NodeResult[]; trustFirst: boolean }> {
  await context.connections.refuseSharedTargets(specs)
  const clientGuard = new TrustFirstGuard(context)
  const work: Job['work'] = async (node, task) => {
    task.step('looking')
    const renewal = { context: { ...context, dryRun: true }, node, task, options, signer: undefined, clientGuard }
    return turnToSigner(renewal, await inspectMode(node), false)
  }
  const { nodes } = await rollOut(context, specs, { ...SINGLE_NODE, maxFailures: specs.length }, { work })
  return { nodes, trustFirst: clientGuard.trustFirst }
}
