import { usesSigner } from '../../core/folder/managers.js'
import { readTrustRecord } from '../../core/folder/trust-record.js'
import type { OwnCas } from '../../core/node/ca-files.js'
import type { History } from '../../core/node/facts.js'
import { refuseHalfDoneUpgrade } from '../../core/node/guards.js'
import type { Destination } from '../../core/node/pair-change.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { type NodeResult, resultOf } from '../../core/rollout/result.js'
import { CertletError } from '../../lib/errors.js'
import { type Certificate, isSignedByAny, toPem } from '../../lib/x509/certificate.js'
import {
  inspectMode,
  type KubeletChange,
  type KubeletJob,
  planFlagRemoval,
  removeStore,
  returnToPair,
} from '../kubelet-certs/index.js'
import { loadProxyRemoval } from '../proxy/index.js'
import { findCaKeys, type OtherCopies, removeCaKeys } from './secrets/ca-keys.js'

/** Returns a node to its state before certlet: its own certificate and key, in plain files. */
export async function restoreNode(job: KubeletJob, force: boolean, copies: OtherCopies): Promise<NodeResult> {
  const { context, node, task } = job
  if (!force && readTrustRecord(context.folder.dir)) throw wouldBeRejected('the API servers verify kubelets')
  if (!context.dryRun) await task.waitForSlot()
  const facts = await node.history()
  if (!force && facts.ca.apiServerVerifies) throw wouldBeRejected("this node's API server verifies kubelets")
  if (!force) refuseHalfDoneUpgrade(facts)
  const isFromOwnCa = (chain: readonly Certificate[]): boolean => isSignedByAny(chain, context.cas.bundle)
  const to = originalPair(facts, isFromOwnCa)
  const description = to.generation
    ? 'go back to the pair that the node had before'
    : 'let the kubelet sign a pair of its own'
  const newPair = facts.current !== '' || isFromOwnCa(facts.installed.chain) || facts.lastRestart.leftDown
  // Only these nodes can have certlet's serverTLSBootstrap flag, so the others save a round trip.
  const mayHaveFlag = usesSigner(node.spec) || facts.kubelet.hasBootstrapFlag || facts.kubelet.serverTlsBootstrap
  const modeFacts = mayHaveFlag ? await inspectMode(node) : undefined
  const mode = modeFacts && planFlagRemoval(node, modeFacts, newPair)
  const result = newPair
    ? await returnToPair(job, facts, { ...to, description, force, mode })
    : await keepPair(job, mode)
  if (result.error) return result
  // Once the node is forgotten, no command could remove the proxy's password from it.
  const mayHaveProxy = context.folder.settings.proxy || context.folder.state.get(node.spec.name).hasProxy
  const proxy = mayHaveProxy ? await (await loadProxyRemoval()).removeProxy(context, node, task, force) : undefined
  if (context.dryRun)
    return { ...result, plan: [...(result.plan ?? []), ...(proxy?.plan ?? []), "remove certlet's files and the CA's"] }
  if (proxy?.error) return { ...proxy, outcome: 'failed' }
  const notices = await removeCaKeys(context, node, await findCaKeys(context.cas, node), copies)
  task.warnings.push(...notices.map((notice) => `it ${notice}`))
  const removeRequested = modeFacts?.bootstrapByConfig === false && isFromOwnCa(modeFacts.requested)
  await removeFiles(context.cas, node, facts, removeRequested)
  const own = facts.listener ? 'it has a pair of its own again' : 'the kubelet will start on a pair of its own'
  const detail = modeFacts?.bootstrapByConfig ? 'its own configuration has serverTLSBootstrap on' : own
  return { ...result, detail: result.detail ?? detail, restarted: proxy?.restarted ?? [] }
}

function wouldBeRejected(cause: string): CertletError {
  const hint = 'Run certlet trust remove first, or pass --force for a node that is leaving the cluster.'
  return new CertletError('api-server-verifies', `${cause}, and would reject a self-signed one`, hint)
}

async function keepPair({ context, node, task }: KubeletJob, mode: KubeletChange | undefined): Promise<NodeResult> {
  const { name } = node.spec
  if (!mode) return { name, outcome: 'skipped', detail: 'it has a pair of its own already' }
  if (context.dryRun) return { name, outcome: 'not-started', plan: [...mode.plan] }
  const result = resultOf(name, await task.apply(mode), 'rolled-back')
  return result.error ? { ...result, outcome: 'failed' } : result
}

function originalPair({ original }: History, isFromOwnCa: (chain: readonly Certificate[]) => boolean): Destination {
  const leaf = original?.chain[0]
  const usable = original && leaf && !original.broken && leaf.notAfter > new Date() && !isFromOwnCa(original.chain)
  return usable ? { generation: 'gen-original', chain: original.chain } : { generation: '', chain: [] }
}

async function removeFiles(cas: OwnCas, node: RemoteNode, { ca }: History, removeRequested: boolean): Promise<void> {
  const others = ca.apiBundle.filter((certificate) => !cas.everHad(certificate))
  // An API server that is started with the file cannot start without it.
  const inUse = ca.apiServerVerifies
  const touchApiBundle = !inUse && others.length < ca.apiBundle.length
  await removeStore(node, {
    remove_bundle: !inUse && ca.bundle.every((certificate) => cas.everHad(certificate)),
    remove_api_bundle: touchApiBundle,
    remove_requested: removeRequested,
    api_bundle_text: touchApiBundle ? toPem(others) : '',
  })
}
