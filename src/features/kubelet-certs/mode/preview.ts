import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { type Job, rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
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

interface MovePreview {
  nodes: NodeResult[]
  trustFirst: boolean
  /** The nodes whose kubelet requests its certificates already, and got its last from another CA. */
  servedByOthers: string[]
  /** The nodes that hold a CA key. */
  keyHolders: string[]
}

/** A dry run of the move to the signer, for a caller that will run `trust apply` too. It needs no CA key. */
export async function previewSignerMove(
  context: Context,
  specs: NodeSpec[],
  options: RenewalOptions,
): Promise<MovePreview> {
  await context.connections.refuseSharedTargets(specs)
  const clientGuard = new TrustFirstGuard(context)
  const servedByOthers: string[] = []
  const keyHolders: string[] = []
  const work: Job['work'] = async (node, task) => {
    task.step('looking')
    const renewal = { context: { ...context, dryRun: true }, node, task, options, signer: undefined, clientGuard }
    const facts = await inspectMode(node)
    const { kubelet, requested, listener } = facts
    const result = await turnToSigner(renewal, facts, false)
    if (!listener)
      throw new CertletError('kubelet-down', 'its kubelet is not running', 'Start it with: systemctl start kubelet')
    if (kubelet.serverTlsBootstrap && requested.length > 0 && !isSignedByAny(requested, context.cas.bundle))
      servedByOthers.push(node.spec.name)
    if (facts.ca.hasKey) keyHolders.push(node.spec.name)
    return result
  }
  const { nodes } = await rollOut(context, specs, { ...SINGLE_NODE, maxFailures: specs.length }, { work })
  return { nodes, trustFirst: clientGuard.trustFirst, servedByOthers, keyHolders }
}
