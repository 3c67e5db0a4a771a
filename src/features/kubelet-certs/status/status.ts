import type { Context } from '../../../core/context/context.js'
import { hasLogin, managerOf, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { modeMismatch } from '../../../core/managers/signer-nodes.js'
import type { BasicFacts } from '../../../core/node/facts.js'
import { type Health, isExpiring, judgeServed } from '../../../core/node/health.js'
import { KubeletProbe, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { COVERAGE_UNKNOWN, selectsAll } from '../../../core/rollout/coverage.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { summarise } from '../../../core/rollout/result.js'
import { type Selection, selectNodes } from '../../../core/rollout/select.js'
import { DAY } from '../../../lib/duration.js'
import { asCertletError, CertletError, tryOr } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { certificateFromDer } from '../../../lib/x509/certificate.js'
import { outdatedCheckoutError } from '../guards.js'
import { checkEnrolledNode } from './enrolled-nodes.js'
import type { NodeStatus, StatusReport, StatusResult } from './report.js'
import { SignerNodeStatus } from './signer-nodes.js'

const WAITING = 'a new certificate is waiting for a restart of the kubelet'
const WARN_BEFORE_MS = 30 * DAY

export async function status(context: Context, selection: Selection): Promise<StatusReport> {
  const signerNodes = new SignerNodeStatus(context)
  const unrecorded = selectsAll(selection) ? await signerNodes.checkUnrecorded() : { ...COVERAGE_UNKNOWN, signed: [] }
  const { signed, ...coverage } = unrecorded
  const onlyUnrecorded = context.folder.nodes.length === 0 && signed.length + coverage.unseenNodes.length > 0
  const specs = onlyUnrecorded ? [] : selectNodes(context.folder, selection)
  const check = (spec: NodeSpec): Promise<StatusResult> => {
    if (usesSigner(spec)) return signerNodes.check(spec)
    if (!hasLogin(spec)) return checkEnrolledNode(context, spec)
    return context.connections.use(spec, (node) => checkByLogin(context, node))
  }
  const recorded = await mapNodes(context.progress, specs, async (spec): Promise<NodeStatus> => {
    const found = await check(spec).catch((error: unknown) => failure('unreachable', error))
    return { name: spec.name, managedBy: managerOf(spec), recorded: true, ...found }
  })
  const caNotAfter = context.cas.bundle[0].notAfter
  return { nodes: [...recorded, ...signed], ...coverage, caNotAfter, apiServerNotAfter: checkApiServer(context) }
}

/** kubeadm's certificates usually end together, and the API server has already shown one of them. */
function checkApiServer({ cluster, progress }: Context): Date | undefined {
  const der = cluster.api?.client.serverCertificate
  const certificate = der && tryOr(undefined, () => certificateFromDer(der))
  if (!certificate) return undefined
  const { notAfter } = certificate
  if (notAfter.getTime() - Date.now() < WARN_BEFORE_MS && isExpiring(certificate, new Date()))
    progress.warn(`the API server's certificate expires on ${day(notAfter)}. Run: certlet cluster status`)
  return notAfter
}

async function checkByLogin(context: Context, node: RemoteNode): Promise<StatusResult> {
  // A handshake that shows the node's own certificate proves that the kubelet listens, more cheaply than its socket table.
  const basicFacts = await node.basicFacts()
  const seen = await new KubeletProbe(node, basicFacts).handshake().catch(asCertletError)
  if (!(seen instanceof CertletError) && servesChain(seen, basicFacts.installed.chain))
    return judge(context, node, basicFacts, seen)
  const facts = await node.inspect()
  if (!facts.listener) return { status: 'not-serving', detail: `nothing listens on port ${node.settings.kubeletPort}` }
  const isBoundToAddress = facts.listener !== '127.0.0.1' && seen instanceof CertletError
  const served = isBoundToAddress ? await new KubeletProbe(node, facts).handshake().catch(asCertletError) : seen
  const found = served instanceof CertletError ? failure('not-serving', served) : judge(context, node, facts, served)
  return facts.kubelet.serverTlsBootstrap && found.status !== 'ok' ? { ...found, ...modeMismatch('on') } : found
}

function judge(context: Context, node: RemoteNode, basicFacts: BasicFacts, served: ServedCertificate): StatusResult {
  const expected = context.sans.expected(node, basicFacts)
  const health = judgeServed(served, basicFacts.installed, expected)
  const { chain, broken } = basicFacts.installed
  const { awaitingRestart } = context.folder.state.get(node.spec.name)
  const waiting = health.status === 'stale' && !broken && awaitingRestart === chain[0]?.serial
  const outdated = health.status !== 'ok' && outdatedCheckoutError(context, node.spec, chain[0], expected)
  return {
    ...health,
    ...(waiting && { waiting, detail: WAITING }),
    ...(outdated && { remedy: `another checkout issued the certificate. ${outdated.hint}` }),
    certificate: summarise(served.chain[0]),
  }
}

function failure(status: Health['status'], thrown: unknown): StatusResult {
  const error = asCertletError(thrown)
  return { status, detail: error.message, error }
}
