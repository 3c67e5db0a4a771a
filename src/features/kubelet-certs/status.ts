import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { managerOf, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf } from '../../core/managers/certificate-manager.js'
import { checkEnrolledNode } from '../../core/managers/enrolled-nodes.js'
import type { NodeStatus, StatusResult } from '../../core/managers/node-status.js'
import { modeMismatch } from '../../core/managers/signer-nodes.js'
import type { BasicFacts } from '../../core/node/facts.js'
import { type Health, judgeServed } from '../../core/node/health.js'
import { KubeletProbe, type ServedCertificate, servesChain } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { selectsAll } from '../../core/rollout/coverage.js'
import { inParallel } from '../../core/rollout/limits.js'
import { type Coverage, summarise } from '../../core/rollout/result.js'
import { type Selection, selectNodes } from '../../core/rollout/select.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { newerCertificate } from './newer-certificate.js'
import type { SignerNodeStatus } from './signer-node-status.js'
import { checkUnrecordedNodes, NOT_ASKED } from './unrecorded.js'

export interface StatusReport extends Coverage {
  nodes: NodeStatus[]
  caNotAfter: Date
}

const WAITING = 'a new certificate is waiting for a restart of the kubelet'

export async function status(context: Context, selection: Selection): Promise<StatusReport> {
  const { progress } = context
  const { signed: others, ...coverage } = selectsAll(selection) ? await checkUnrecordedNodes(context) : NOT_ASKED
  const onlyOthers = context.folder.nodes.length === 0 && others.length + coverage.unseenNodes.length > 0
  const specs = onlyOthers ? [] : selectNodes(context.folder, selection)
  let loading: Promise<SignerNodeStatus> | undefined
  const signed = (): Promise<SignerNodeStatus> => {
    loading ??= import('./signer-node-status.js').then(({ SignerNodeStatus }) => new SignerNodeStatus(context))
    return loading
  }
  const check = async (spec: NodeSpec): Promise<StatusResult> => {
    if (usesSigner(spec)) return (await signed()).check(spec)
    const manager = certificateManagerOf(spec)
    return manager
      ? checkEnrolledNode(context, spec, manager)
      : context.connections.use(spec, (node) => checkByLogin(context, node))
  }
  progress.begin(specs.length)
  const nodes = await inParallel(specs, CONCURRENCY, async (spec): Promise<NodeStatus> => {
    const found = await check(spec).catch((error: unknown) => failure('unreachable', error))
    progress.finish(spec.name)
    return { name: spec.name, managedBy: managerOf(spec), recorded: true, ...found }
  })
  for (const other of others) nodes.push({ ...other, managedBy: 'signer', recorded: false })
  return { nodes, ...coverage, caNotAfter: context.cas.bundle[0].notAfter }
}

async function checkByLogin(context: Context, node: RemoteNode): Promise<StatusResult> {
  // A handshake that shows the node's own certificate proves that the kubelet listens, more cheaply than its socket table.
  const basicFacts = await node.basicFacts()
  const seen = await new KubeletProbe(node, basicFacts).handshake().catch(asCertletError)
  if (!(seen instanceof CertletError) && servesChain(seen, basicFacts.installed.chain))
    return judge(context, node, basicFacts, seen)
  const facts = await node.inspect()
  if (!facts.listener) return { status: 'not-serving', detail: `nothing listens on port ${node.settings.kubeletPort}` }
  const bound = facts.listener !== '127.0.0.1' && seen instanceof CertletError
  const served = bound ? await new KubeletProbe(node, facts).handshake().catch(asCertletError) : seen
  const found = served instanceof CertletError ? failure('not-serving', served) : judge(context, node, facts, served)
  return facts.kubelet.serverTlsBootstrap && found.status !== 'ok' ? { ...found, ...modeMismatch('on') } : found
}

function judge(context: Context, node: RemoteNode, basicFacts: BasicFacts, served: ServedCertificate): StatusResult {
  const expected = context.sans.expected(node, basicFacts)
  const health = judgeServed(served, basicFacts.installed, expected)
  const { chain, broken } = basicFacts.installed
  const { awaitingRestart } = context.folder.state.get(node.spec.name)
  const waiting = health.status === 'stale' && !broken && awaitingRestart === chain[0]?.serial
  const behind = health.status !== 'ok' && newerCertificate(context, node.spec, chain[0], expected)
  return {
    ...health,
    ...(waiting && { waiting, detail: WAITING }),
    ...(behind && { remedy: `another checkout issued the certificate. ${behind.hint}` }),
    certificate: summarise(served.chain[0]),
  }
}

function failure(status: Health['status'], thrown: unknown): StatusResult {
  const error = asCertletError(thrown)
  return { status, detail: error.message, error }
}
