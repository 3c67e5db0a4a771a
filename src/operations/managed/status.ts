import type { NodeMemory, NodeSpec } from '../../cluster/model.js'
import { asCertletError, CertletError } from '../../errors.js'
import { keyTypeFor } from '../../node/cipher-suites.js'
import { type Expected, judgeChain } from '../../node/health.js'
import type { Certificate } from '../../x509/certificate.js'
import { summarise } from '../result.js'
import type { Run } from '../run.js'
import type { Finding } from '../status.js'
import { whyCannotRenew } from './cannot-renew.js'
import { lookFromOutside } from './look.js'
import { recordOf } from './node-record.js'
import { isUntouched, type Steward } from './steward.js'

/** The node's interfaces cannot be seen from here, so only what the folder and its Node call for is expected. */
export function expectedFromOutside(run: Run, spec: NodeSpec): Expected {
  return run.expectedOf(spec, { reached: [], interfaces: [], dialled: [], apiEndpoint: undefined })
}

/** A name that the operator did not give may be the node's own. Nor do its cipher suites show, which may need RSA. */
function expectedOfEnrolled(run: Run, spec: NodeSpec, leaf: Certificate, { enrollment }: NodeMemory): Expected {
  const expected = expectedFromOutside(run, spec)
  const { keyType, certificateLifetimeMs: lifetimeMs } = run.folder.settings
  const algorithm = leaf.publicKey.asymmetricKeyType === 'rsa' ? 'RSA' : 'ECDSA'
  const own = leaf.sans.filter((name) => !enrollment?.given?.includes(name))
  return {
    ...expected,
    complete: true,
    choice: { ...expected.choice, names: [...expected.choice.names, ...own] },
    profile: { issuer: run.cas.bundle[0], keyType: keyTypeFor(algorithm, keyType), lifetimeMs },
  }
}

export async function examineFromOutside(run: Run, spec: NodeSpec, steward: Steward): Promise<Finding> {
  const memory = recordOf(run, spec.name)
  const absence = steward.absence(memory)
  if (absence && isUntouched(spec, memory)) return absence
  const chain = await lookFromOutside(run, spec).catch(asCertletError)
  if (chain instanceof CertletError) return absence ?? unseen(run, spec, chain)
  const certificate = summarise(chain[0])
  if (absence) return { ...absence, certificate }
  const obstacle = whyCannotRenew(run, spec)
  if (obstacle) return { status: 'not-enrolled', ...obstacle, certificate }
  const detail = steward.staleness(memory, chain[0])
  if (detail !== undefined) return { status: 'stale', detail, certificate }
  const health = judgeChain(chain, expectedOfEnrolled(run, spec, chain[0], memory))
  const isCutOff = health.status === 'untrusted' && steward.lacks(memory, run.cas.bundle[0])
  return { ...health, certificate, remedy: steward.revival(memory) ?? (isCutOff ? steward.rescue : undefined) }
}

export async function unseen(run: Run, { name }: NodeSpec, error: CertletError): Promise<Finding> {
  const hearsay = await askApiServer(run, name)
  if (hearsay) return { status: 'unreachable', detail: `${error.message}, ${hearsay}`, error }
  return { status: error.code === 'port-closed' ? 'not-serving' : 'unreachable', detail: error.message, error }
}

/** The API server shows no certificate, but it tells a kubelet that is down from a port that is closed to this machine. */
async function askApiServer(run: Run, name: string): Promise<string | undefined> {
  const node = run.kubeNode(name)
  if (!run.cluster || !node) return undefined
  const { askKubelet, isRejection } = await import('../../kube/kubelet-health.js')
  const failure = await askKubelet(run.cluster.client, node.name, run.options.timeoutMs)
  if (!failure) return 'though the API server reaches it'
  return isRejection(failure) ? 'and the API server rejects its certificate' : undefined
}
