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
  type ConfigEdit,
  inspectMode,
  type KubeletChange,
  type KubeletJob,
  type ModeFacts,
  planFlagRemoval,
  removeStore,
  returnToPair,
} from '../kubelet-certs/index.js'
import { loadProxyRemoval } from '../proxy/index.js'
import { findCaKeys, type OtherCopies, removeCaKeys } from './secrets/ca-keys.js'

/** A node as it was read for its restore. */
export interface Restore {
  facts: History
  /** Undefined for a kubelet whose mode stays as it is. */
  mode: ModeFacts | undefined
  /** Also takes serverTLSBootstrap out of the kubelet's configuration file. */
  config?: ConfigEdit | undefined
}

/** Returns a node to its state before certlet: its own certificate and key, in plain files. */
export async function restoreNode(job: KubeletJob, force: boolean, copies: OtherCopies): Promise<NodeResult> {
  const { context, node, task } = job
  if (!force && readTrustRecord(context.folder.dir)) throw wouldBeRejected('the API servers verify kubelets')
  if (!context.dryRun) await task.waitForSlot()
  const facts = await node.history()
  if (!force && facts.ca.apiServerVerifies) throw wouldBeRejected("this node's API server verifies kubelets")
  if (!force) refuseHalfDoneUpgrade(facts)
  // Only these nodes can have certlet's serverTLSBootstrap flag, so the others save a round trip.
  const mayHaveFlag = usesSigner(node.spec) || facts.kubelet.hasBootstrapFlag || facts.kubelet.serverTlsBootstrap
  const restore = { facts, mode: mayHaveFlag ? await inspectMode(node) : undefined }
  const result = await restoreKubelet(job, restore, force)
  if (result.error) return result
  // Once the node is forgotten, no command could remove the proxy's password from it.
  const mayHaveProxy = context.folder.settings.proxy || context.folder.state.get(node.spec.name).hasProxy
  const proxy = mayHaveProxy ? await (await loadProxyRemoval()).removeProxy(context, node, task, force) : undefined
  if (context.dryRun)
    return { ...result, plan: [...(result.plan ?? []), ...(proxy?.plan ?? []), "remove certlet's files and the CA's"] }
  if (proxy?.error) return { ...proxy, outcome: 'failed' }
  await removeOwnFiles(job, restore, copies)
  return { ...result, detail: result.detail ?? describeRestored(restore), restarted: proxy?.restarted ?? [] }
}

/** Which pair the kubelet goes back to, if it has certlet's, and the change of its mode. It writes nothing. */
export function planRestore(cas: OwnCas, node: RemoteNode, { facts, mode, config }: Restore) {
  const isFromOwnCa = (chain: readonly Certificate[]): boolean => isSignedByAny(chain, cas.bundle)
  const to = originalPair(facts, isFromOwnCa)
  const description = to.generation
    ? 'go back to the pair that the node had before'
    : 'let the kubelet sign a pair of its own'
  const newPair = facts.current !== '' || isFromOwnCa(facts.installed.chain) || facts.lastRestart.leftDown
  return {
    pair: newPair ? { ...to, description } : undefined,
    mode: mode && planFlagRemoval(node, mode, newPair, config),
  }
}

/** Has the kubelet serve what it would without certlet. certlet's files stay. */
export function restoreKubelet(job: KubeletJob, restore: Restore, force: boolean): Promise<NodeResult> {
  const { pair, mode } = planRestore(job.context.cas, job.node, restore)
  return pair ? returnToPair(job, restore.facts, { ...pair, force, mode }) : keepPair(job, mode)
}

export const stillRequests = ({ mode, config }: Restore): boolean => mode?.bootstrapByConfig === true && !config

export function describeRestored(restore: Restore): string {
  if (stillRequests(restore)) return 'its own configuration has serverTLSBootstrap on'
  return restore.facts.listener ? 'it has a pair of its own again' : 'the kubelet will start on a pair of its own'
}

/** Removes the CA's files and certlet's. Call `restoreKubelet` first. */
export async function removeOwnFiles(
  { context, node, task }: KubeletJob,
  restore: Restore,
  copies: OtherCopies,
): Promise<void> {
  const { cas } = context
  const notices = await removeCaKeys(context, node, await findCaKeys(cas, node), copies)
  task.warnings.push(...notices.map((notice) => `it ${notice}`))
  const removeRequested = !stillRequests(restore) && isSignedByAny(restore.mode?.requested ?? [], cas.bundle)
  await removeFiles(cas, node, restore.facts, removeRequested)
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
