// A signer's node in a rollout: certlet keeps its CA files, and makes its kubelet request the certificate.

import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { signerManager } from '../../../core/managers/certificate-manager.js'
import { expectedOfSignerNode } from '../../../core/managers/signer-nodes.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnableToRequest } from '../../../core/node/guards.js'
import { judgeChain } from '../../../core/node/health.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import { type NodeResult, summarise } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import type { Chain } from '../../../lib/x509/certificate.js'
import { planCaFiles, syncCaFiles } from '../ca-sync.js'
import { type Renewal, recordMachine, refuseOtherCaFiles } from '../renewal.js'
import { inspectInSlot } from './facts.js'
import { guardRequest, restartToRequest } from './request.js'

export async function renewThroughSigner(renewal: Renewal): Promise<NodeResult> {
  const { context, node, task, signer } = renewal
  task.step('looking')
  const facts = await node.inspect()
  refuseOtherCaFiles(renewal, facts)
  const caSteps = context.dryRun ? planCaFiles(context, node, facts.ca, signer?.keyPem).plan : []
  if (!context.dryRun) {
    // This comes first, so that a control plane gets the signing CA's key even if the signer fails.
    await recordMachine(renewal, facts)
    task.warnings.push(...(await syncCaFiles(context, node, facts.ca, signer?.keyPem)))
  }
  const served = (await handshakeIfListening(node, facts))?.chain
  const detail = whySkipped(renewal, served)
  const result: NodeResult = detail
    ? { name: node.spec.name, outcome: 'skipped', detail, certificate: served && summarise(served[0]) }
    : await requestCertificate(renewal, facts)
  return context.dryRun ? { ...result, plan: [...caSteps, ...(result.plan ?? [])] } : result
}

async function requestCertificate(renewal: Renewal, earlierFacts: Facts): Promise<NodeResult> {
  if (renewal.options.signerLag) throw renewal.options.signerLag
  await guardRequest(renewal, earlierFacts)
  const facts = await inspectInSlot(renewal)
  refuseUnableToRequest(facts, renewal.node.settings)
  if (!facts.kubelet.serverTlsBootstrap) {
    const hint = 'To turn it on again: certlet node edit NAME --managed-by signer'
    throw new CertletError('not-asking', 'the kubelet has serverTLSBootstrap off, so it asks no signer', hint)
  }
  const result = await restartToRequest(renewal, facts, facts.flagFile.text, 'rotated')
  return { ...result, error: result.error ?? kubeletDownError(facts) }
}

function whySkipped({ context, node, options }: Renewal, served: Chain | undefined): string | undefined {
  const { onlyIfNeeded, restart } = options
  const issuer = onlyIfNeeded?.issuer
  if (issuer) {
    if (!served) return 'it serves no certificate now'
    if (served[0].isSignedBy(issuer)) return 'it has a certificate of the CA that signs'
    const earlier = knownCas(readCaHistory(context.folder.dir))
    if (!earlier.some(({ certificate }) => served[0].isSignedBy(certificate)))
      return 'its certificate is from no kubelet CA of this folder'
  } else if (onlyIfNeeded && served) {
    const { status } = judgeChain(served, expectedOfSignerNode(context, node.spec, served[0]))
    if (status === 'ok') return 'its certificate is ok'
  }
  return restart ? undefined : `it renews ${signerManager.nextRenewal}`
}
