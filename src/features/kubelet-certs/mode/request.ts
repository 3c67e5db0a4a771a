import { refuseAlias } from '../../../core/managers/cannot-renew.js'
import {
  latestByNode,
  listServingRequests,
  type ServingRequest,
  whyNotIssued,
} from '../../../core/managers/serving-requests.js'
import { signerNodeCas } from '../../../core/managers/signer-nodes.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseHalfDoneUpgrade } from '../../../core/node/guards.js'
import type { ServedCertificate } from '../../../core/node/probe.js'
import { type NodeResult, type Outcome, resultOf } from '../../../core/rollout/result.js'
import { MINUTE } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import type { Renewal } from '../renewal.js'
import { ModeChange, otherIssuer } from './change.js'
import type { ModeFacts } from './facts.js'

const CSR_ERRORS: Record<ServingRequest['state'], [code: string, hint: string]> = {
  pending: ['csr-unanswered', 'Nothing answered: is certlet serve signer running? Start it, and run this again.'],
  denied: [
    'csr-refused',
    "If the node should have that, add it to its --extra-sans, or to the signer's --allow-cidr or --allow-dns-suffix.",
  ],
  approved: ['csr-unsigned', 'Check that kube-controller-manager runs, and signs kubelet-serving requests.'],
  issued: ['no-certificate', 'Raise --timeout.'],
}

/** Refuses a node that the signer would deny, or whose clients would reject the signer's certificate. */
export async function guardRequest({ context, node, task, options, clientGuard }: Renewal, facts: Facts) {
  refuseAlias(context, node.spec.name, facts.kubelet.nodeName)
  const issuer = options.onlyIfNeeded?.issuer
  task.warnings.push(...(await clientGuard.checkNewIssuer(node, facts, { ...options, issuer, changesMode: true })))
}

/** `text` is the flag file to restart with. The old certificate comes back if no acceptable one arrives. */
export async function restartToRequest(
  renewal: Renewal,
  facts: ModeFacts,
  text: string | undefined,
  outcome: Outcome,
): Promise<NodeResult> {
  const { context, node, task, options } = renewal
  const { name } = node.spec
  if (!options.force) refuseHalfDoneUpgrade(facts)
  const issuer = options.onlyIfNeeded?.issuer
  const trusted = issuer ? [issuer] : signerNodeCas(context)
  const check = (served: ServedCertificate): void => checkRequested(renewal, facts, served)
  const change = new ModeChange(node, facts, { bootstrap: true, text, restart: true, trusted, check })
  if (context.dryRun) return { name, outcome: 'not-started', plan: change.plan, restarted: ['kubelet'] }
  const restartedAt = Date.now()
  const result = resultOf(name, await task.apply(change), outcome)
  if (result.outcome === 'installed')
    return { ...result, detail: 'the kubelet is not running, and will ask when it starts' }
  if (result.error?.code !== 'no-certificate' || !context.cluster.api) return result
  const requests = await listServingRequests(context.cluster.api.client).catch(() => undefined)
  if (!requests) return result
  const request = latestByNode(requests).get(context.cluster.node(name)?.name ?? facts.kubelet.nodeName ?? name)
  return { ...result, error: explainByCsr(result.error, request, restartedAt) }
}

/** Adds to a "no-certificate" error what became of the node's latest CSR. */
function explainByCsr(error: CertletError, request: ServingRequest | undefined, restartedAt: number): CertletError {
  // The two clocks may differ a little.
  if (!request || Date.parse(request.created) < restartedAt - MINUTE) {
    const hint = "Read the kubelet's log on the node: it must reach the API server."
    return new CertletError(error.code, `${error.message}: it filed no CSR`, hint)
  }
  const [code, hint] = CSR_ERRORS[request.state]
  return new CertletError(code, `${error.message}: ${whyNotIssued(request) ?? 'its CSR was signed too late'}`, hint)
}

/** Throws if clients would reject the certificate that the kubelet got. */
export function checkRequested(renewal: Renewal, facts: Facts, { chain }: ServedCertificate): void {
  const { context, node, task, options } = renewal
  const { name, extraSans } = node.spec
  const issuer = options.onlyIfNeeded?.issuer
  const [leaf] = chain
  if (issuer && !leaf.isSignedBy(issuer)) throw otherIssuer(leaf)
  const problem = trustProblem(chain, [...signerNodeCas(context), ...(issuer ? [issuer] : [])], new Date())
  if (problem !== undefined)
    throw new CertletError('untrusted', `the kubelet's certificate does not verify: ${problem}`, otherIssuer(leaf).hint)
  const lacking = (names: readonly string[]): string[] => [...new Set(names)].filter((san) => !leaf.sans.includes(san))
  // kube-controller-manager signs what was asked for, and a kubelet asks for its Node's addresses alone.
  const byCluster = isSignedByAny([leaf], context.cas.clusterCas)
  const addresses = [
    ...(context.cluster.node(name)?.addresses ?? []),
    ...facts.kubelet.nodeIps.filter((ip) => !/^(::|0\.0\.0\.0)$/.test(ip)),
  ]
  const missing = lacking([...addresses, ...(byCluster ? [] : extraSans)])
  if (missing.length > 0) {
    const hint = 'The signer adds extra SANs from its folder, or from the ConfigMap that --kubeconfig keeps up to date.'
    throw new CertletError('san-missing', `the kubelet's certificate lacks ${listed(missing, 5)}`, hint)
  }
  const warning = `with --approve-only its certificate cannot have ${listed(lacking(extraSans), 5)}`
  if (lacking(extraSans).length > 0 && !task.warnings.includes(warning)) task.warnings.push(warning)
}
