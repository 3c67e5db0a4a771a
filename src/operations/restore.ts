import { asksSigner } from '../cluster/managers.js'
import { readTrustRecord } from '../cluster/trust-record.js'
import { CertletError } from '../errors.js'
import type { Change } from '../node/change.js'
import type { History } from '../node/facts.js'
import { refuseHalfDoneUpgrade } from '../node/guards.js'
import { inspectMode } from '../node/mode-facts.js'
import type { Destination } from '../node/pair-change.js'
import type { Sighting } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { Parameters } from '../node/script.js'
import { type Certificate, toPem } from '../x509/certificate.js'
import { unpinning } from './kubelet-mode-back.js'
import { type NodeResult, resultOf } from './result.js'
import { returnTo } from './return-to.js'
import type { Run } from './run.js'
import { findCaKeys, type OtherCopies, removeCaKeys } from './secrets/ca-keys.js'
import type { Visit } from './visit.js'

const REMOVE_TRUST = 'Run certlet trust remove first, or pass --force for a node that is leaving the cluster.'
const LEAVE = "remove certlet's files and the CA's"

interface RestoreOptions extends OtherCopies {
  force: boolean
}

/** Leaves a node as if certlet had never been there: a pair of its own, in plain files. */
export async function restoreNode(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  { force, ...copies }: RestoreOptions,
): Promise<NodeResult> {
  if (!force && readTrustRecord(run.folder.dir)) {
    throw new CertletError(
      'api-server-verifies',
      'the API servers verify kubelets, and would reject a self-signed one',
      REMOVE_TRUST,
    )
  }
  if (!run.options.readOnly) await visit.takeTurn()
  const facts = await node.history()
  if (facts.ca.apiServerVerifies && !force) {
    throw new CertletError(
      'api-server-verifies',
      "this node's API server verifies kubelets, and would reject a self-signed one",
      REMOVE_TRUST,
    )
  }
  if (!force) refuseHalfDoneUpgrade(facts)
  const signedHere = ([leaf]: readonly Certificate[]): boolean => run.cas.bundle.some((ca) => leaf?.isSignedBy(ca))
  const to = ownPair(facts, signedHere)
  const description = to.generation
    ? 'go back to the pair that the node had before'
    : 'let the kubelet sign a pair of its own'
  const newPair = facts.current !== '' || signedHere(facts.installed.chain) || facts.lastRestart.leftDown
  // Only such a node can have certlet's flag, and the others are spared a command.
  const mayBePinned = asksSigner(node.spec) || facts.kubelet.hasBootstrapFlag || facts.kubelet.serverTlsBootstrap
  const mode = mayBePinned ? await inspectMode(node) : undefined
  const along = mode && unpinning(node, mode, newPair)
  const result = newPair
    ? await returnTo(run, node, visit, facts, { ...to, description, force, along })
    : await keepPair(run, node, visit, along)
  if (result.error) return result
  const proxy = await removeProxy(run, node, visit, force)
  if (run.options.readOnly) return { ...result, plan: [...(result.plan ?? []), ...(proxy?.plan ?? []), LEAVE] }
  if (proxy?.error) return { ...proxy, outcome: 'failed' }
  const notices = await removeCaKeys(run, node, await findCaKeys(run, node), copies)
  visit.warnings.push(...notices.map((notice) => `it ${notice}`))
  await leave(run, node, facts, mode !== undefined && !mode.bootstrapUnpinned && signedHere(mode.requested))
  const own = facts.listener ? 'it has a pair of its own again' : 'the kubelet will start on a pair of its own'
  const detail = mode?.bootstrapUnpinned ? 'its own configuration has serverTLSBootstrap on' : own
  return { ...result, detail: result.detail ?? detail, restarted: proxy?.restarted ?? [] }
}

/** Once the node is forgotten, no command could take the proxy's password off it. */
async function removeProxy(run: Run, node: RemoteNode, visit: Visit, force: boolean): Promise<NodeResult | undefined> {
  if (!run.folder.settings.proxy && !run.folder.memory.get(node.spec.name).hasProxy) return undefined
  const setup = (await import('./proxy/setup.js')).ProxySetup.removal(run, force)
  const plan = await setup.plan(node, visit)
  return plan.change && setup.carryOut(node, visit, plan)
}

async function keepPair(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  mode: Change<Sighting> | undefined,
): Promise<NodeResult> {
  const { name } = node.spec
  if (!mode) return { name, outcome: 'skipped', detail: 'it has a pair of its own already' }
  if (run.options.readOnly) return { name, outcome: 'not-started', plan: [...mode.plan] }
  const result = resultOf(name, await visit.apply(mode), 'rolled-back')
  return result.error ? { ...result, outcome: 'failed' } : result
}

function ownPair({ original }: History, signedHere: (chain: readonly Certificate[]) => boolean): Destination {
  const leaf = original?.chain[0]
  const usable = original && leaf && !original.broken && leaf.notAfter > new Date() && !signedHere(original.chain)
  return usable ? { generation: 'gen-original', chain: original.chain } : { generation: '', chain: [] }
}

async function leave({ cas }: Run, node: RemoteNode, { ca }: History, removeRequested: boolean): Promise<void> {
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

/** Turns the pair back into plain files. The CA files stay, unless the parameters say otherwise. */
export async function removeStore(node: RemoteNode, caFiles: Parameters = {}): Promise<void> {
  const keep = { remove_bundle: false, remove_api_bundle: false, remove_requested: false, api_bundle_text: '' }
  await node.run('leave', { ...keep, ...caFiles }, 2)
}
