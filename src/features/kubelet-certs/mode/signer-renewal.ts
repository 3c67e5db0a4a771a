// A signer's node in a rollout: certlet keeps its CA files, and has its kubelet request the certificate.

import type { Context } from '../../../core/context/context.js'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { refuseAlias } from '../../../core/managers/cannot-renew.js'
import { signerManager } from '../../../core/managers/certificate-manager.js'
import { expectedOfSignerNode } from '../../../core/managers/signer-nodes.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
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
import { inspectInSlot, RequestingKubelet } from './to-signer.js'

export interface SignerRenewal extends RenewOptions {
  keyPem: string | undefined
  ifNeeded: boolean
  clientGuard: ClientGuard
  /** In a CA rotation: the CA that the new certificate must be from. */
  issuer: Certificate | undefined
  /** Why the signer would not answer, if that is known. */
  obstacle: CertletError | undefined
}

export async function renewThroughSigner(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  options: SignerRenewal,
): Promise<NodeResult> {
  const { name } = node.spec
  const { dryRun } = context
  task.step('looking')
  const facts = await node.inspect()
  if (!options.replaceCa) refuseForeignCa(facts.ca, context.cas)
  if (!options.force) refuseResendingKey(context, node, facts.ca)
  const files = dryRun ? planCaFiles(context, node, facts.ca, options.keyPem).plan : []
  if (!dryRun) {
    // First, so that a control plane has the key of the CA that signs whatever the signer does.
    await rememberMachine(context, node, facts)
    task.warnings.push(...(await syncCaFiles(context, node, facts.ca, options.keyPem)))
  }
  const served = (await handshakeIfListening(node, facts))?.chain
  const detail = whySkipped(context, node.spec, served, options)
  const result: NodeResult =
    detail === undefined
      ? await requestCertificate(context, node, task, facts, options)
      : { name, outcome: 'skipped', detail, certificate: served && summarise(served[0]) }
  return dryRun ? { ...result, plan: [...files, ...(result.plan ?? [])] } : result
}

async function requestCertificate(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: Facts,
  options: SignerRenewal,
): Promise<NodeResult> {
  if (options.obstacle) throw options.obstacle
  refuseAlias(context, node.spec.name, facts.kubelet.nodeName)
  task.warnings.push(...(await options.clientGuard.checkNewIssuer(node, facts, { ...options, changesMode: true })))
  return new RequestingKubelet(context, node, task, await inspectInSlot(context, node, task), options).renew()
}

function whySkipped(
  context: Context,
  spec: NodeSpec,
  served: Chain | undefined,
  options: SignerRenewal,
): string | undefined {
  const { issuer, ifNeeded, restart } = options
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
export function skipSignerNodeWithoutLogin({
  folder,
}: Context): (spec: NodeSpec, error: CertletError) => string | undefined {
  return (spec, { message }) => {
    const { pin, holdsCaKey } = folder.state.get(spec.name)
    const needed = holdsCaKey || (spec.role === 'control-plane' && pin !== undefined)
    return usesSigner(spec) && !needed ? `its signer renews it, and its login does not work: ${message}` : undefined
  }
}
