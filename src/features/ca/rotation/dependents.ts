// Which nodes still depend on a CA that is to be dropped.
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { hasOverlap, isAborting, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { isManagedByCertlet, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { certificateManagerOf, neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly, refuseIntercepted } from '../../../core/managers/direct-handshake.js'
import { knowsOfSigner } from '../../../core/managers/signer-leases.js'
import { servedIfAny, unrecordedSignerNodes } from '../../../core/managers/signer-nodes.js'
import type { Facts } from '../../../core/node/facts.js'
import { KubeletProbe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { inParallel } from '../../../core/rollout/limits.js'
import { namesOf } from '../../../lib/collections.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { renewalInstructions } from './self-renewing.js'

interface Dependents {
  /** They serve a certificate that needs the CA, or would after a restart. */
  dependent: NodeSpec[]
  unreachable: { spec: NodeSpec; error: CertletError }[]
}

/**
 * Checks these nodes, and every Node that a signer may serve. Only a handshake or a file shows that a node does not
 * need the CA. The folder's records can show only that it does.
 */
export async function findDependents(
  context: Context,
  ca: Certificate,
  nodes = context.folder.nodes,
  onDependent?: (node: RemoteNode, facts: Facts) => void,
): Promise<Dependents> {
  const { folder, connections, progress } = context
  const now = new Date()
  const otherCas = context.cas.bundle.filter(({ fingerprint }) => fingerprint !== ca.fingerprint)
  const needsCa = (chain: readonly Certificate[] = []): boolean =>
    chain[0]?.isSignedBy(ca) === true ||
    (trustProblem(chain, [ca], now) === undefined && trustProblem(chain, otherCas, now) !== undefined)
  const checkByLogin = async (node: RemoteNode): Promise<boolean> => {
    const facts = await node.inspect()
    const served = facts.listener ? await new KubeletProbe(node, facts).handshake() : undefined
    const isDependent = needsCa(facts.installed.chain) || needsCa(served?.chain)
    if (isDependent) onDependent?.(node, facts)
    return isDependent
  }
  const check = async (spec: NodeSpec): Promise<boolean> => {
    const manager = certificateManagerOf(spec)
    if (!manager) return connections.use(spec, checkByLogin)
    if (usesSigner(spec)) {
      const chain = await servedIfAny(context, spec)
      if (connections.probe.hasProxy) refuseIntercepted(context, chain)
      return needsCa(chain)
    }
    const state = folder.state.get(spec.name)
    if (neverHadCertificate(spec, state)) return false
    return manager.issuers(state).includes(ca.fingerprint) || needsCa(await fetchChainDirectly(context, spec))
  }
  folder.state.refresh()
  const specs = [...nodes, ...(await unrecordedSignerNodes(context, { evenInDoubt: true }))]
  progress.begin(specs.length)
  const found = await inParallel(specs, CONCURRENCY, async (spec) => {
    const answer = await check(spec).catch(asCertletError)
    progress.finish(spec.name)
    return { spec, answer }
  })
  return {
    dependent: found.filter(({ answer }) => answer === true).map(({ spec }) => spec),
    unreachable: found.flatMap(({ spec, answer }) => (answer instanceof CertletError ? { spec, error: answer } : [])),
  }
}

/** `command` is the one that reissues. `force` skips Nodes that are not in the folder and cannot be checked. */
export async function refuseWhileNeeded(
  context: Context,
  ca: Certificate,
  command: string,
  force = false,
): Promise<void> {
  const { folder } = context
  const { dependent, unreachable } = await findDependents(context, ca)
  if (dependent.length > 0) {
    const { rotation } = readCaHistory(folder.dir)
    const overlap = !rotation || hasOverlap(rotation) || isAborting(rotation)
    const hints = renewalInstructions(folder, dependent, context.cas.bundle[0], overlap)
    if (dependent.some(isManagedByCertlet)) hints.push(`Give them new certificates, with a restart: ${command}`)
    const cause = `${ca.subject} is still needed by ${listed(namesOf(dependent), 20)}`
    throw new CertletError('ca-still-needed', cause, hints.join(' '))
  }
  if (!force && !context.cluster.api && knowsOfSigner(context)) {
    const cause = `a signer may have issued from ${ca.subject} to Nodes that are not in the folder, and the Kubernetes API is not available`
    throw new CertletError(
      'no-kubeconfig',
      cause,
      'Give a kubeconfig that works with --kubeconfig. --force skips such Nodes.',
    )
  }
  const unchecked = unreachable.filter(({ spec }) => !force || folder.find(spec.name))
  const [first] = unchecked
  if (!first) return
  const specs = unchecked.map(({ spec }) => spec)
  const openPort = specs.every(isManagedByCertlet)
    ? ''
    : " and open their kubelets' port to this machine (behind a proxy: --kubelet-proxy)"
  const orForce = specs.every(({ name }) => folder.find(name)) ? '' : ' --force skips Nodes that are not in the folder.'
  throw new CertletError(
    'nodes-unreachable',
    `${ca.subject} may still be needed by ${listed(namesOf(specs), 20)} (${first.spec.name}: ${first.error.message})`,
    first.error.code.startsWith('proxy-')
      ? first.error.hint
      : `Bring them back${openPort}, or remove those that are gone for good with certlet node remove.${orForce}`,
  )
}
