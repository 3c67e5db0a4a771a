import type { Context } from '../../../core/context/context.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { whyCannotRenew } from '../../../core/managers/cannot-renew.js'
import {
  agentLacksCa,
  enrollmentStateOf,
  NEW_CA_HINT,
  neverHadCertificate,
  reenrollHint,
  whyStale,
} from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly } from '../../../core/managers/direct-handshake.js'
import { keyTypeFor } from '../../../core/node/cipher-suites.js'
import { type Expected, judgeChain } from '../../../core/node/health.js'
import { summarise } from '../../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { StatusResult } from './report.js'

const NOT_ENROLLED: StatusResult = { status: 'not-enrolled', detail: 'it has not enrolled yet' }

/** Accepts names that may be the node's own addresses, and an RSA key, which its cipher suites may need. */
function expectedOfEnrolled(context: Context, spec: NodeSpec, leaf: Certificate, { enrollment }: NodeState): Expected {
  const expected = context.sans.expectedOf(spec)
  const { keyType, certificateLifetimeMs: lifetimeMs } = context.folder.settings
  const algorithm = leaf.publicKey.asymmetricKeyType === 'rsa' ? 'RSA' : 'ECDSA'
  const own = leaf.sans.filter((name) => !enrollment?.given?.includes(name))
  return {
    ...expected,
    complete: true,
    choice: { ...expected.choice, names: [...expected.choice.names, ...own] },
    profile: { issuer: context.cas.bundle[0], keyType: keyTypeFor(algorithm, keyType), lifetimeMs },
  }
}

export async function checkEnrolledNode(context: Context, spec: NodeSpec): Promise<StatusResult> {
  const state = enrollmentStateOf(context, spec.name)
  if (neverHadCertificate(spec, state)) return NOT_ENROLLED
  const chain = await fetchChainDirectly(context, spec).catch(asCertletError)
  if (chain instanceof CertletError) return state.enrollment ? handshakeFailure(context, spec, chain) : NOT_ENROLLED
  const certificate = summarise(chain[0])
  if (!state.enrollment) return { ...NOT_ENROLLED, certificate }
  const obstacle = whyCannotRenew(context, spec)
  if (obstacle) return { status: 'not-enrolled', ...obstacle, certificate }
  const detail = whyStale(state, chain[0])
  if (detail !== undefined) return { status: 'stale', detail, certificate }
  const health = judgeChain(chain, expectedOfEnrolled(context, spec, chain[0], state))
  const needsNewCa = health.status === 'untrusted' && agentLacksCa(state, context.cas.bundle[0])
  return { ...health, certificate, remedy: reenrollHint(state) ?? (needsNewCa ? NEW_CA_HINT : undefined) }
}

export async function handshakeFailure(context: Context, spec: NodeSpec, error: CertletError): Promise<StatusResult> {
  const viaApi = await askApiServer(context, spec.name)
  if (viaApi) return { status: 'unreachable', detail: `${error.message}, ${viaApi}`, error }
  return { status: error.code === 'port-closed' ? 'not-serving' : 'unreachable', detail: error.message, error }
}

/** The API server shows no certificate, but its answer tells a stopped kubelet from a firewall. */
async function askApiServer(context: Context, name: string): Promise<string | undefined> {
  const node = context.cluster.node(name)
  if (!context.cluster.api || !node) return undefined
  const { checkKubeletHealth, isCertificateRejected } = await import('../../../lib/kube/cluster.js')
  const failure = await checkKubeletHealth(context.cluster.api.client, node.name, context.timeoutMs)
  if (!failure) return 'though the API server reaches it'
  return isCertificateRejected(failure) ? 'and the API server rejects its certificate' : undefined
}
