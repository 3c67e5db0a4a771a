import { asksSigner, managerOf } from '../cluster/managers.js'
import type { Manager, NodeSpec } from '../cluster/model.js'
import { asCertletError, CertletError } from '../errors.js'
import type { Outline } from '../node/facts.js'
import { type Health, judgeServed } from '../node/health.js'
import { shows } from '../node/pair-change.js'
import { Probe, type Sighting } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import { inParallel } from '../rollout/limits.js'
import { type Coverage, examineUnrecorded, isWhole, NOT_ASKED } from './coverage.js'
import { modeDiffers } from './managed/signed.js'
import type { SignedStatus } from './managed/signed-status.js'
import { examineFromOutside } from './managed/status.js'
import { stewardOf } from './managed/steward.js'
import { newerCertificate } from './newer-certificate.js'
import { type CertificateSummary, summarise } from './result.js'
import { LANES, type Run } from './run.js'
import { type Selection, selectNodes } from './select.js'

export interface NodeStatus extends Health {
  name: string
  managedBy: Manager
  /** False for a Node that the folder lacks and a signer serves. */
  recorded: boolean
  /** What the kubelet serves. */
  certificate?: CertificateSummary
  error?: CertletError
  /** Set where its steward's usual remedy would fail. */
  remedy?: string | undefined
  /** Stale on purpose. */
  waiting?: boolean
}

export interface StatusReport extends Coverage {
  nodes: NodeStatus[]
  caNotAfter: Date
}

export type Finding = Omit<NodeStatus, 'name' | 'managedBy' | 'recorded'>

const WAITING = 'a new certificate is waiting for a restart of the kubelet'

export async function status(run: Run, selection: Selection): Promise<StatusReport> {
  const { progress } = run.options
  const { signed: others, ...coverage } = isWhole(selection) ? await examineUnrecorded(run) : NOT_ASKED
  const onlyOthers = run.folder.nodes.length === 0 && others.length + coverage.unseenNodes.length > 0
  const specs = onlyOthers ? [] : selectNodes(run.folder, selection)
  let loading: Promise<SignedStatus> | undefined
  const signed = (): Promise<SignedStatus> => {
    loading ??= import('./managed/signed-status.js').then(({ SignedStatus }) => new SignedStatus(run))
    return loading
  }
  const look = async (spec: NodeSpec): Promise<Finding> => {
    if (asksSigner(spec)) return (await signed()).examine(spec)
    const steward = stewardOf(spec)
    return steward ? examineFromOutside(run, spec, steward) : run.visit(spec, (node) => examine(run, node))
  }
  progress.begin(specs.length)
  const nodes = await inParallel(specs, LANES, async (spec): Promise<NodeStatus> => {
    const found = await look(spec).catch((error: unknown) => failure('unreachable', error))
    progress.finish(spec.name)
    return { name: spec.name, managedBy: managerOf(spec), recorded: true, ...found }
  })
  for (const other of others) nodes.push({ ...other, managedBy: 'signer', recorded: false })
  return { nodes, ...coverage, caNotAfter: run.cas.bundle[0].notAfter }
}

async function examine(run: Run, node: RemoteNode): Promise<Finding> {
  // A handshake that shows the node's own certificate says all that its socket table would, and costs it less.
  const outline = await node.outline()
  const seen = await new Probe(node, outline).look().catch(asCertletError)
  if (!(seen instanceof CertletError) && shows(seen, outline.installed.chain)) return judge(run, node, outline, seen)
  const facts = await node.inspect()
  if (!facts.listener) return { status: 'not-serving', detail: `nothing listens on port ${node.settings.kubeletPort}` }
  const bound = facts.listener !== '127.0.0.1' && seen instanceof CertletError
  const served = bound ? await new Probe(node, facts).look().catch(asCertletError) : seen
  const found = served instanceof CertletError ? failure('not-serving', served) : judge(run, node, facts, served)
  return facts.kubelet.serverTlsBootstrap && found.status !== 'ok' ? { ...found, ...modeDiffers('on') } : found
}

function judge(run: Run, node: RemoteNode, outline: Outline, served: Sighting): Finding {
  const expected = run.expected(node, outline)
  const health = judgeServed(served, outline.installed, expected)
  const { chain, broken } = outline.installed
  const { awaitingRestart } = run.folder.memory.get(node.spec.name)
  const waiting = health.status === 'stale' && !broken && awaitingRestart === chain[0]?.serial
  const behind = health.status !== 'ok' && newerCertificate(run, node.spec, chain[0], expected)
  return {
    ...health,
    ...(waiting && { waiting, detail: WAITING }),
    ...(behind && { remedy: `another checkout issued the certificate. ${behind.hint}` }),
    certificate: summarise(served.chain[0]),
  }
}

function failure(status: Health['status'], thrown: unknown): Finding {
  const error = asCertletError(thrown)
  return { status, detail: error.message, error }
}
