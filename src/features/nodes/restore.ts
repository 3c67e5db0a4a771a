import type { Context } from '../../core/context/context.js'
import { usesSigner } from '../../core/folder/managers.js'
import { readTrustRecord } from '../../core/folder/trust-record.js'
import type { Change } from '../../core/node/apply-change.js'
import type { History } from '../../core/node/facts.js'
import { refuseHalfDoneUpgrade } from '../../core/node/guards.js'
import type { Destination } from '../../core/node/pair-change.js'
import type { ServedCertificate } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import { type NodeResult, resultOf } from '../../core/rollout/result.js'
import { CertletError } from '../../lib/errors.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { inspectMode, removeStore, returnTo, unpinning } from '../kubelet-certs/index.js'
import { loadProxyRemoval } from '../proxy/index.js'
import type { ClientGuard } from '../trust/index.js'
import { findCaKeys, type OtherCopies, removeCaKeys } from './secrets/ca-keys.js'

const REMOVE_TRUST = 'Run certlet trust remove first, or pass --force for a node that is leaving the cluster.'
const LEAVE = "remove certlet's files and the CA's"

interface RestoreOptions extends OtherCopies {
  force: boolean
  clientGuard: ClientGuard
}

/** Leaves a node as if certlet had never been there: a pair of its own, in plain files. */
export async function restoreNode(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  { force, clientGuard, ...copies }: RestoreOptions,
): Promise<NodeResult> {
  if (!force && readTrustRecord(context.folder.dir)) {
    throw new CertletError(
      'api-server-verifies',
      'the API servers verify kubelets, and would reject a self-signed one',
      REMOVE_TRUST,
    )
  }
  if (!context.dryRun) await task.waitForSlot()
  const facts = await node.history()
  if (facts.ca.apiServerVerifies && !force) {
    throw new CertletError(
      'api-server-verifies',
      "this node's API server verifies kubelets, and would reject a self-signed one",
      REMOVE_TRUST,
    )
  }
  if (!force) refuseHalfDoneUpgrade(facts)
  const signedHere = ([leaf]: readonly Certificate[]): boolean => context.cas.bundle.some((ca) => leaf?.isSignedBy(ca))
  const to = ownPair(facts, signedHere)
  const description = to.generation
    ? 'go back to the pair that the node had before'
    : 'let the kubelet sign a pair of its own'
  const newPair = facts.current !== '' || signedHere(facts.installed.chain) || facts.lastRestart.leftDown
  // Only such a node can have certlet's flag, and the others are spared a command.
  const mayBePinned = usesSigner(node.spec) || facts.kubelet.hasBootstrapFlag || facts.kubelet.serverTlsBootstrap
  const mode = mayBePinned ? await inspectMode(node) : undefined
  const along = mode && unpinning(node, mode, newPair)
  const result = newPair
    ? await returnTo(context, node, task, facts, { ...to, description, force, along, clientGuard })
    : await keepPair(context, node, task, along)
  if (result.error) return result
  const proxy = await removeProxy(context, node, task, force)
  if (context.dryRun) return { ...result, plan: [...(result.plan ?? []), ...(proxy?.plan ?? []), LEAVE] }
  if (proxy?.error) return { ...proxy, outcome: 'failed' }
  const notices = await removeCaKeys(context, node, await findCaKeys(context, node), copies)
  task.warnings.push(...notices.map((notice) => `it ${notice}`))
  await leave(context, node, facts, mode !== undefined && !mode.bootstrapUnpinned && signedHere(mode.requested))
  const own = facts.listener ? 'it has a pair of its own again' : 'the kubelet will start on a pair of its own'
  const detail = mode?.bootstrapUnpinned ? 'its own configuration has serverTLSBootstrap on' : own
  return { ...result, detail: result.detail ?? detail, restarted: proxy?.restarted ?? [] }
}

/** Once the node is forgotten, no command could take the proxy's password off it. */
async function removeProxy(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  force: boolean,
): Promise<NodeResult | undefined> {
  if (!context.folder.settings.proxy && !context.folder.state.get(node.spec.name).hasProxy) return undefined
  return (await loadProxyRemoval()).removeProxy(context, node, task, force)
}

async function keepPair(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  mode: Change<ServedCertificate> | undefined,
): Promise<NodeResult> {
  const { name } = node.spec
  if (!mode) return { name, outcome: 'skipped', detail: 'it has a pair of its own already' }
  if (context.dryRun) return { name, outcome: 'not-started', plan: [...mode.plan] }
  const result = resultOf(name, await task.apply(mode), 'rolled-back')
  return result.error ? { ...result, outcome: 'failed' } : result
}

function ownPair({ original }: History, signedHere: (chain: readonly Certificate[]) => boolean): Destination {
  const leaf = original?.chain[0]
  const usable = original && leaf && !original.broken && leaf.notAfter > new Date() && !signedHere(original.chain)
  return usable ? { generation: 'gen-original', chain: original.chain } : { generation: '', chain: [] }
}

async function leave({ cas }: Context, node: RemoteNode, { ca }: History, removeRequested: boolean): Promise<void> {
  const others = ca.apiBundle.filter((certificate) => !cas.everHad(certificate))
  // An API server that is started with the file cannot start without it.
  const inUse = ca.apiServerVerifies
  const touchApiBundle = !inUse && others.length < ca.apiBundle.length
  const parameters = {
    remove_bundle: !inUse && ca.bundle.every((certificate) => cas.everHad(certificate)),
    remove_api_bundle: touchApiBundle,
    remove_requested: removeRequested,
    api_bundle_text: touchApiBundle ? toPem(others) : '',
  }
  await removeStore(node, parameters)
}
