// A signer's node in a rollout: certlet keeps its CA files, and has its kubelet ask for the certificate.

import type { Context } from '../../../core/context/context.js'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { refuseAlias } from '../../../core/managers/cannot-renew.js'
import { signerManager } from '../../../core/managers/certificate-manager.js'
import { expectedOfSignerNode } from '../../../core/managers/signer-nodes.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import { judgeChain } from '../../../core/node/health.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { type NodeResult, summarise } from '../../../core/rollout/result.js'
import type { CertletError } from '../../../lib/errors.js'
import type { Certificate, Chain } from '../../../lib/x509/certificate.js'
import type { ClientGuard } from '../../trust/index.js'
import { planCaFiles, refuseResendingKey, syncCaFiles } from '../ca-sync.js'
import { rememberMachine } from '../record.js'
import { askAnew } from './to-signer.js'

export interface Asking extends RenewOptions {
  keyPem: string | undefined
  ifNeeded: boolean
  clientGuard: ClientGuard
  /** In a CA rotation: the CA that the new certificate must be from. */
  issuer: Certificate | undefined
  /** Why asking would be in vain, if it would. */
  obstacle: CertletError | undefined
}

export async function serveSigned(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  asking: Asking,
): Promise<NodeResult> {
  const { name } = node.spec
  const { dryRun } = context
  task.step('looking')
  const facts = await node.inspect()
  if (!asking.replaceCa) refuseForeignCa(facts.ca, context.cas)
  if (!asking.force) refuseResendingKey(context, node, facts.ca)
  const files = dryRun ? planCaFiles(context, node, facts.ca, asking.keyPem).plan : []
  if (!dryRun) {
    // First, so that a control plane has the key of the CA that signs whatever the signer does.
    await rememberMachine(context, node, facts)
    task.warnings.push(...(await syncCaFiles(context, node, facts.ca, asking.keyPem)))
  }
  const served = (await handshakeIfListening(node, facts))?.chain
  const detail = whyNot(context, node.spec, served, asking)
  if (detail === undefined && asking.obstacle) throw asking.obstacle
  if (detail === undefined) refuseAlias(context, name, facts.kubelet.nodeName)
  if (detail === undefined)
    task.warnings.push(...(await asking.clientGuard.checkNewIssuer(node, facts, { ...asking, changesMode: true })))
  const result: NodeResult =
    detail === undefined
      ? await askAnew(context, node, task, { ...(asking.issuer && { issuer: asking.issuer }), force: asking.force })
      : { name, outcome: 'skipped', detail, certificate: served && summarise(served[0]) }
  return dryRun ? { ...result, plan: [...files, ...(result.plan ?? [])] } : result
}

function whyNot(context: Context, spec: NodeSpec, served: Chain | undefined, asking: Asking): string | undefined {
  const { issuer, ifNeeded, restart } = asking
  if (issuer) {
    if (!served) return 'it serves no certificate now'
    if (served[0].isSignedBy(issuer)) return 'it has a certificate of the CA that signs'
    const earlier = knownCas(readCaHistory(context.folder.dir))
    if (!earlier.some(({ certificate }) => served[0].isSignedBy(certificate)))
      return 'its certificate is from no kubelet CA of this folder'
  } else if (ifNeeded && served && judgeChain(served, expectedOfSignerNode(context, spec, served[0])).status === 'ok') {
    return 'its certificate is ok'
  }
  return restart ? undefined : `it renews ${signerManager.nextRenewal}`
}

/** A signer's node needs no login, unless it is known as a control plane that may hold the CA key. */
export function excuseFor({ folder }: Context): (spec: NodeSpec, error: CertletError) => string | undefined {
  return (spec, { message }) => {
    const { pin, holdsCaKey } = folder.state.get(spec.name)
    const needed = holdsCaKey || (spec.role === 'control-plane' && pin !== undefined)
    return usesSigner(spec) && !needed ? `its signer renews it, and its login does not work: ${message}` : undefined
  }
}
