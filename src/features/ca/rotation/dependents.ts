// Which nodes still depend on a CA, and how those that an agent or the signer renews get off it.

import { hasOverlap, isAborting } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import { readCaHistory } from '../../../core/folder/ca-rotation.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { hasLogin, isManagedByCertlet, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import {
  agentIssuers,
  agentLacksCa,
  agentManager,
  certificateManagerOf,
  ENROLL_HINT,
  NEW_CA_HINT,
  neverHadCertificate,
  reenrollHint,
} from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly, refuseIntercepted } from '../../../core/managers/direct-handshake.js'
import { knowsOfSigner } from '../../../core/managers/signer-leases.js'
import { MANUAL_RENEWAL_HINT, servedIfAny, unrecordedSignerNodes } from '../../../core/managers/signer-nodes.js'
import type { Facts } from '../../../core/node/facts.js'
import { KubeletProbe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'

const RECORD_FIRST = 'record it with certlet node import --from-cluster, and run certlet pki rotate again'

/**
 * Finds the nodes that serve a certificate that needs the CA, or would after a restart. It also checks every Node that
 * a signer may serve. Only a handshake or a file clears a node; the folder's records can only count against it.
 */
export async function findDependents(
  context: Context,
  ca: Certificate,
  nodes = context.folder.nodes,
  onDependent?: (node: RemoteNode, facts: Facts) => void,
) {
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
    if (isManagedByCertlet(spec)) return connections.use(spec, checkByLogin)
    if (usesSigner(spec)) {
      const chain = await servedIfAny(context, spec)
      if (connections.probe.hasProxy) refuseIntercepted(context, chain)
      return needsCa(chain)
    }
    const state = folder.state.get(spec.name)
    if (neverHadCertificate(spec, state)) return false
    return agentIssuers(state).includes(ca.fingerprint) || needsCa(await fetchChainDirectly(context, spec))
  }
  folder.state.refresh()
  const specs = [...nodes, ...(await unrecordedSignerNodes(context, { evenInDoubt: true }))]
  const found = await mapNodes(progress, specs, async (spec) => ({
    spec,
    answer: await check(spec).catch(asCertletError),
  }))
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

/** Judges by the folder's records. They list no issuer for a node that has yet to enroll, and nothing for the signer's. */
export function isStillToRenew({ folder, cas }: Pick<Context, 'folder' | 'cas'>, spec: NodeSpec): boolean {
  const state = folder.state.get(spec.name)
  if (hasLogin(spec) || neverHadCertificate(spec, state)) return false
  const issuers = agentIssuers(state)
  return issuers.length === 0 || issuers.some((issuer) => issuer !== cas.bundle[0].fingerprint)
}

/** How the self-renewing nodes among `specs` get a certificate from `ca`. `overlap`: the CA that they trust is still valid. */
export function renewalInstructions(
  folder: ClusterFolder,
  specs: readonly NodeSpec[],
  ca: Certificate,
  overlap: boolean,
): string[] {
  const instructionFor = (spec: NodeSpec): string => {
    const [manager, state] = [certificateManagerOf(spec), folder.state.get(spec.name)]
    if (!manager) return ''
    const usual = `Each does so ${manager.nextRenewal}.`
    const sooner = folder.find(spec.name) ? manager.replaceHint : RECORD_FIRST
    if (usesSigner(spec)) return `${usual} Sooner, ${sooner}; or ${MANUAL_RENEWAL_HINT}.`
    if (!state.enrollment) return `Nothing renews them until you run, ${ENROLL_HINT}.`
    const rescue = reenrollHint(state) ?? (!overlap && agentLacksCa(state, ca) && NEW_CA_HINT)
    if (rescue) return `They cannot renew by themselves: ${rescue}.`
    // A node that has had a certificate from this CA may see no reason to renew.
    return agentIssuers(state).includes(ca.fingerprint) ? `Run, ${manager.replaceHint}.` : usual
  }
  return [...groupBy(specs, instructionFor)].flatMap(([instruction, nodes]) =>
    instruction ? `Still to renew: ${listed(namesOf(nodes), 20)}. ${instruction}` : [],
  )
}

/** A node that does not trust a CA could not renew once that CA signs. */
export function refuseUntilNodesHaveCa(folder: ClusterFolder, ca: Certificate): void {
  folder.state.refresh()
  const lacking = folder.nodes.filter((spec) => !hasLogin(spec) && agentLacksCa(folder.state.get(spec.name), ca))
  if (lacking.length === 0) return
  throw new CertletError(
    'nodes-lag',
    `${ca.subject} has yet to reach ${listed(namesOf(lacking), 20)}, which could not renew once it signs`,
    `Each fetches it ${agentManager.nextRenewal}; then run this again. Remove those that are gone with certlet node remove.`,
  )
}
