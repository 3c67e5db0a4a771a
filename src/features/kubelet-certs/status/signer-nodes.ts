import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { whyCannotRenew } from '../../../core/managers/cannot-renew.js'
import {
  latestByNode,
  listServingRequests,
  type ServingRequest,
  whyNotIssued,
} from '../../../core/managers/serving-requests.js'
import {
  expectedOfSignerNode,
  fetchSignerNodeChain,
  hasNoCertificate,
  MANUAL_RENEWAL_HINT,
  modeMismatch,
  unrecordedNodes,
  unrecordedSignerNodes,
  wasRequested,
} from '../../../core/managers/signer-nodes.js'
import { judgeChain } from '../../../core/node/health.js'
import { COVERAGE_UNKNOWN } from '../../../core/rollout/coverage.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { type Coverage, summarise } from '../../../core/rollout/result.js'
import { namesOf } from '../../../lib/collections.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, messageOf } from '../../../lib/errors.js'
import { at } from '../../../lib/kube/json.js'
import { nodePath } from '../../../lib/kube/nodes.js'
import { type Chain, isSignedByAny } from '../../../lib/x509/certificate.js'
import { readClusterCas, WITH_CLUSTER_CA } from '../../trust/index.js'
import { handshakeFailure } from './enrolled-nodes.js'
import type { NodeStatus, StatusResult } from './report.js'

const CONFIGZ_TIMEOUT_MS = 4 * SECOND
const SEE_SIGNER = 'see whether the signer runs, and what it says: certlet doctor'
const FIX_DENIAL =
  "allow the names if they are the node's own: certlet setup --dry-run names the flag to add; or for a signer of your own, use certlet node edit or its flags"

interface Unrecorded extends Coverage {
  /** The Nodes that the folder lacks and a signer serves. */
  signed: NodeStatus[]
}

/** The status of nodes that use the signer. Their CSRs are read once, and only if needed. */
export class SignerNodeStatus {
  #requests: Promise<Map<string, ServingRequest>> | undefined
  #clusterCas: ReturnType<typeof readClusterCas> | undefined

  constructor(private readonly context: Context) {}

  async check(spec: NodeSpec): Promise<StatusResult> {
    const chain = await fetchSignerNodeChain(this.context, spec).catch(asCertletError)
    const found = await this.#judge(spec, chain)
    const obstacle = whyCannotRenew(this.context, spec)
    if (obstacle) return { ...found, ...obstacle, status: found.status === 'ok' ? 'stale' : found.status }
    if (chain instanceof CertletError || wasRequested(chain[0]) || !(await this.#readsFiles(spec))) return found
    return { ...found, status: 'stale', ...modeMismatch('off') }
  }

  /** True if the kubelet has serverTLSBootstrap off. False if the login fails. */
  #readsFiles(spec: NodeSpec): Promise<boolean> {
    return this.context.connections
      .use(spec, async (node) => !(await node.inspect()).kubelet.serverTlsBootstrap)
      .catch(() => false)
  }

  /** Sorts the cluster's Nodes that the folder lacks into those that a signer serves, and the rest. */
  async checkUnrecorded(): Promise<Unrecorded> {
    const { cluster, progress } = this.context
    if (!cluster.api) return { ...COVERAGE_UNKNOWN, clusterError: cluster.error, signed: [] }
    const specs = await unrecordedSignerNodes(this.context)
    const results = await mapNodes(progress, specs, (spec) => this.#checkUnrecorded(spec))
    const signed = results.filter((result) => typeof result === 'object')
    const unseenNodes = namesOf(specs).filter((_, index) => results[index] === 'unseen')
    const explained = new Set([...namesOf(signed), ...unseenNodes])
    const unknown = namesOf(unrecordedNodes(this.context)).filter((name) => !explained.has(name))
    // No certificate can hold a misnamed Node's name, so clients that verify will never accept it.
    return { signed, unseenNodes, unknownNodes: [...unknown, ...cluster.api.misnamed], clusterError: undefined }
  }

  /** "unseen" means that the Node uses a signer, and only the API server reaches it. */
  async #checkUnrecorded(spec: NodeSpec): Promise<NodeStatus | 'unseen' | 'unknown'> {
    const chain = await fetchSignerNodeChain(this.context, spec).catch(asCertletError)
    if (chain instanceof CertletError) {
      if (await this.#hasServerTlsBootstrap(spec)) return 'unseen'
      if (!(await this.#latestRequest(spec))) return 'unknown'
    } else if (!wasRequested(chain[0])) return 'unknown'
    const found = await this.#judge(spec, chain)
    const remedy = found.remedy ?? (found.certificate && found.status !== 'ok' ? MANUAL_RENEWAL_HINT : undefined)
    return { name: spec.name, managedBy: 'signer', recorded: false, ...found, remedy }
  }

  async #judge(spec: NodeSpec, chain: Chain | CertletError): Promise<StatusResult> {
    const request = await this.#latestRequest(spec)
    const notIssued = whyNotIssued(request)
    const remedy = notIssued && (request?.state === 'denied' ? FIX_DENIAL : SEE_SIGNER)
    const detailed = (detail: string | undefined): string => [detail, notIssued].filter(Boolean).join('; ')
    if (chain instanceof CertletError) {
      if (hasNoCertificate(chain))
        return { status: 'not-serving', detail: detailed('it has no certificate yet'), remedy: remedy ?? SEE_SIGNER }
      const found = await handshakeFailure(this.context, spec, chain)
      return { ...found, detail: detailed(found.detail), remedy }
    }
    const health = judgeChain(chain, expectedOfSignerNode(this.context, spec, chain[0]))
    const found = { ...health, ...(notIssued && { detail: detailed(health.detail) }), certificate: summarise(chain[0]) }
    if (health.status !== 'untrusted' || !this.context.cluster.api) return { ...found, remedy }
    this.#clusterCas ??= readClusterCas(this.context.cluster.api.client)
    if (!isSignedByAny(chain, await this.#clusterCas)) return { ...found, remedy }
    return { ...found, remedy: `the cluster's CA signed. If the signer is to approve only: ${WITH_CLUSTER_CA}` }
  }

  async #latestRequest({ name }: NodeSpec): Promise<ServingRequest | undefined> {
    const cluster = this.context.cluster.api
    if (!cluster) return undefined
    this.#requests ??= listServingRequests(cluster.client).then(latestByNode, (error: unknown) => {
      this.context.progress.warn(`pending and denied CSRs are not shown: ${messageOf(error)}`)
      return new Map()
    })
    return (await this.#requests).get(this.context.cluster.node(name)?.name ?? name)
  }

  async #hasServerTlsBootstrap({ name }: NodeSpec): Promise<boolean> {
    const timeoutMs = Math.min(this.context.timeoutMs, CONFIGZ_TIMEOUT_MS)
    const config = await this.context.cluster.api?.client
      .get(`${nodePath(name)}/proxy/configz`, { timeoutMs })
      .catch(() => {})
    return at(config, 'kubeletconfig', 'serverTLSBootstrap') === true
  }
}
