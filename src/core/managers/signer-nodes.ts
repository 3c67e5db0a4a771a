// Checks on kubelets that use the signer. None of them needs a login.

import { asCertletError, CertletError } from '../../lib/errors.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { type Certificate, type Chain, isSignedByAny } from '../../lib/x509/certificate.js'
import { NODES_GROUP, nodeUser } from '../../lib/x509/subject.js'
import type { Context } from '../context/context.js'
import { entriesForNodes, podEntry } from '../folder/logins.js'
import type { NodeSpec } from '../folder/model.js'
import type { Expected } from '../node/health.js'
import { KubeletProbe, type ServedCertificate } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import { LOOPBACK_NAMES } from '../node/san-policy.js'
import { fetchChainDirectly } from './direct-handshake.js'
import { isByCertlet, listServingRequests } from './serving-requests.js'
import { knowsOfSigner, leasesIn } from './signer-leases.js'

/** True if it came from a kubelet's CSR: certlet's own have the loopback names, and a self-signed one has no O. */
export function wasRequested({ subject, sans }: Certificate): boolean {
  return subject.includes(`O=${NODES_GROUP}`) && !LOOPBACK_NAMES.every((name) => sans.includes(name))
}

/** For a kubelet whose mode differs from its entry, as after an interrupted `node edit`. A rotation does not fix that. */
export function modeMismatch(serverTlsBootstrap: 'on' | 'off'): { detail: string; remedy: string } {
  const effect = serverTlsBootstrap === 'on' ? 'it ignores kubelet.crt' : 'nothing renews its certificate'
  return {
    detail: `its kubelet has serverTLSBootstrap ${serverTlsBootstrap}, so ${effect}`,
    remedy: 'choose who renews it: certlet node edit NAME --managed-by signer, or --managed-by certlet',
  }
}

/** By a direct handshake, or else through a login. If both fail, throws the error of the handshake or of the proxy. */
export async function fetchSignerNodeChain(context: Context, spec: NodeSpec): Promise<Chain> {
  const handshake = async (node: RemoteNode): Promise<ServedCertificate> =>
    new KubeletProbe(node, await node.inspect()).handshake()
  // A Node that the folder lacks is logged in to only where its port may be out of reach.
  const mayLogIn = context.folder.find(spec.name) || spec.via === 'pod' || spec.bastion
  const logIn = async () => (mayLogIn ? context.connections.use(spec, handshake).catch(asCertletError) : undefined)
  // Where SSH needs a proxy, a direct dial would only run out its time.
  const first = (await context.connections.isProxied(spec)) ? await logIn() : undefined
  if (first && !(first instanceof CertletError)) return first.chain
  const direct = await fetchChainDirectly(context, spec).catch(asCertletError)
  // Behind a bastion, the same address may be another machine on the operator's network.
  const subject = `CN=${nodeUser(context.cluster.node(spec.name)?.name ?? spec.name)}`
  if (!(direct instanceof CertletError) && direct[0].subject.split(', ').includes(subject)) return direct
  const indirect = first ?? (await logIn())
  if (indirect && !(indirect instanceof CertletError)) return indirect.chain
  if (indirect && hasNoCertificate(indirect)) throw indirect
  if (first?.code.startsWith('proxy-') && direct instanceof CertletError) throw first
  if (direct instanceof CertletError) throw direct
  return direct
}

/** A kubelet with serverTLSBootstrap breaks off every handshake until it has a certificate. */
export const hasNoCertificate = ({ message }: Pick<CertletError, 'message'>): boolean =>
  /alert internal error/i.test(message)

/** Empty for a kubelet that has no certificate yet, and for a machine that was never reached and has not joined. */
export function servedIfAny(context: Context, spec: NodeSpec): Promise<Certificate[]> {
  const isNotBuiltYet =
    context.cluster.api && !context.cluster.node(spec.name) && context.folder.state.get(spec.name).pin === undefined
  return fetchSignerNodeChain(context, spec).catch((error: unknown) =>
    isNotBuiltYet || hasNoCertificate(asCertletError(error)) ? [] : Promise.reject(error),
  )
}

/** A kubelet asks for its Node's addresses. The signer adds the extra SANs, unless it only approves. */
export function expectedOfSignerNode(context: Context, spec: NodeSpec, leaf: Certificate): Expected {
  const expected = context.sans.expectedOf(spec)
  const onlyApproved = !isSignedByAny([leaf], context.cas.bundle)
  const wanted = [...(context.sans.nodeAddresses(spec.name) ?? []), ...(onlyApproved ? [] : spec.extraSans)]
  const held = leaf.sans.filter((name) => name === spec.name || wanted.includes(name))
  const names = [...expected.choice.names.filter((name) => wanted.includes(name)), ...held]
  return {
    ...expected,
    trusted: signerNodeCas(context),
    choice: { ...expected.choice, names },
    // A Node that this folder lacks may have extra SANs from another.
    complete: Boolean(wasRequested(leaf) && context.folder.find(spec.name) && context.sans.nodeAddresses(spec.name)),
    // The kubelet chooses its key, and the signer's flags may set the lifetime.
    profile: onlyApproved ? undefined : { issuer: context.cas.bundle[0] },
    renewsItself: true,
  }
}

/** The cluster's Linux Nodes that the folder lacks. */
export function unrecordedNodes(context: Pick<Context, 'folder' | 'cluster'>): KubeNode[] {
  const known = new Set(context.folder.nodes.map(({ name }) => context.cluster.node(name)))
  return [...(context.cluster.api?.nodes.values() ?? [])].filter((node) => !node.windows && !known.has(node))
}

/** Undefined if there is no sign of one, but Leases or CSRs could not be read. */
async function hasSigner(context: Context): Promise<boolean | undefined> {
  const cluster = context.cluster.api
  if (knowsOfSigner(context)) return true
  if (!cluster) return false
  const leases = await leasesIn(cluster.client).catch(() => undefined)
  if (leases?.length) return true
  const requests = await listServingRequests(cluster.client).catch(() => undefined)
  if (requests?.some(isByCertlet)) return true
  return leases && requests ? false : undefined
}

/** Where a signer is in use, any Node that the folder lacks may be served by it. Each gets a temporary entry, for checks only. */
export async function unrecordedSignerNodes(context: Context, { evenInDoubt = false } = {}): Promise<NodeSpec[]> {
  const nodes = unrecordedNodes(context)
  if (nodes.length === 0 || !((await hasSigner(context)) ?? evenInDoubt)) return []
  const entryFor = entriesForNodes(context.folder)
  return nodes.map(({ kubeletPort: _, ...node }) => ({
    ...(entryFor(node) ?? { ...podEntry(node), via: 'ssh' }),
    managedBy: 'signer',
  }))
}

/** For a node that certlet cannot log in to. */
export const MANUAL_RENEWAL_HINT =
  "on the node: delete kubelet-server-current.pem in the kubelet's pki folder, and restart the kubelet"

/** The CAs that may sign for a signer's node. `trust apply --with-cluster-ca` adds the cluster's. */
export const signerNodeCas = ({ cas }: Context): Certificate[] => [...cas.bundle, ...cas.clusterCas]
