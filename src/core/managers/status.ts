import { asCertletError, CertletError } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { Context } from '../context/context.js'
import type { NodeSpec, NodeState } from '../folder/model.js'
import { keyTypeFor } from '../node/cipher-suites.js'
import { type Expected, judgeChain } from '../node/health.js'
import { summarise } from '../rollout/result.js'
import { whyCannotRenew } from './cannot-renew.js'
import type { CertificateManager } from './certificate-manager.js'
import type { Finding } from './finding.js'
import { lookFromOutside } from './look.js'
import { isUntouched } from './managers.js'
import { recordOf } from './node-record.js'

/** The node's interfaces cannot be seen from here, so only what the folder and its Node call for is expected. */
export function expectedFromOutside(context: Context, spec: NodeSpec): Expected {
  return context.sans.expectedOf(spec)
}

/** A name that the operator did not give may be the node's own. Nor do its cipher suites show, which may need RSA. */
function expectedOfEnrolled(context: Context, spec: NodeSpec, leaf: Certificate, { enrollment }: NodeState): Expected {
  const expected = expectedFromOutside(context, spec)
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

export async function examineFromOutside(
  context: Context,
  spec: NodeSpec,
  steward: CertificateManager,
): Promise<Finding> {
  const memory = recordOf(context, spec.name)
  const absence = steward.absence(memory)
  if (absence && isUntouched(spec, memory)) return absence
  const chain = await lookFromOutside(context, spec).catch(asCertletError)
  if (chain instanceof CertletError) return absence ?? unseen(context, spec, chain)
  const certificate = summarise(chain[0])
  if (absence) return { ...absence, certificate }
  const obstacle = whyCannotRenew(context, spec)
  if (obstacle) return { status: 'not-enrolled', ...obstacle, certificate }
  const detail = steward.staleness(memory, chain[0])
  if (detail !== undefined) return { status: 'stale', detail, certificate }
  const health = judgeChain(chain, expectedOfEnrolled(context, spec, chain[0], memory))
  const isCutOff = health.status === 'untrusted' && steward.lacks(memory, context.cas.bundle[0])
  return { ...health, certificate, remedy: steward.revival(memory) ?? (isCutOff ? steward.rescue : undefined) }
}

export async function unseen(context: Context, { name }: NodeSpec, error: CertletError): Promise<Finding> {
  const hearsay = await askApiServer(context, name)
  if (hearsay) return { status: 'unreachable', detail: `${error.message}, ${hearsay}`, error }
  return { status: error.code === 'port-closed' ? 'not-serving' : 'unreachable', detail: error.message, error }
}

/** The API server shows no certificate, but it tells a kubelet that is down from a port that is closed to this machine. */
async function askApiServer(context: Context, name: string): Promise<string | undefined> {
  const node = context.cluster.node(name)
  if (!context.cluster.api || !node) return undefined
  const { checkKubeletHealth, isCertificateRejected } = await import('../../lib/kube/kubelet-health.js')
  const failure = await checkKubeletHealth(context.cluster.api.client, node.name, context.timeoutMs)
  if (!failure) return 'though the API server reaches it'
  return isCertificateRejected(failure) ? 'and the API server rejects its certificate' : undefined
}
