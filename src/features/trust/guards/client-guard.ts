import type { Context } from '../../../core/context/context.js'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { readChain } from '../../../core/folder/ca-store.js'
import { folderBehind } from '../../../core/folder/folder-behind.js'
import { hasLogin } from '../../../core/folder/managers.js'
import { readTrustRecord } from '../../../core/folder/trust-record.js'
import { clientBundle, foreignCa, includesCa, type OwnCas, refuseBehind } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { CertletError } from '../../../lib/errors.js'
import { listed, quoted } from '../../../lib/text.js'
import { isKubeletSelfSigned } from '../../../lib/x509/ca-identity.js'
import { type Certificate, isSignedByAny } from '../../../lib/x509/certificate.js'
import { withNodeName } from '../errors.js'
import {
  accepts,
  acceptsIssuers,
  apiServerVerifiers,
  type ControlPlaneReport,
  controlPlanesOf,
  readControlPlanes,
  type Verifier,
  type Verifiers,
} from '../verifiers/control-planes.js'

/** How many workers are read in a folder that has no control plane with a login. */
const WORKER_SAMPLE = 3

type Certificates = readonly Certificate[]

interface NewIssuerOptions {
  /** Go on where the clients cannot be read and, with `replaceCa`, where they trust only the replaced CA. */
  force: boolean
  replaceCa: boolean
  /** By default, the folder's signing CA. */
  issuer?: Certificate | undefined
  /** The kubelet changes its mode, and so may not be serving kubelet.crt. */
  changesMode?: boolean
}

/**
 * Refuses to give a kubelet a certificate that a client which accepts it now would reject. Make one for a rollout: it
 * reads the folder and the clients once, however many nodes it checks.
 */
export class ClientGuard {
  #folderFiles: ReturnType<typeof readFolderFiles> | undefined
  #checkoutCheck: Promise<unknown> | undefined
  #verifiers: Promise<Verifiers> | undefined

  constructor(private readonly context: Context) {}

  /** Call before issuing a certificate. A renewal from the same CA costs no round trip. Returns warnings. */
  async checkNewIssuer(node: RemoteNode, facts: Facts, options: NewIssuerOptions): Promise<string[]> {
    const { cas, folder } = this.context
    this.#folderFiles ??= readFolderFiles(folder.dir)
    const { history, intermediates } = this.#folderFiles
    // A node that no CA rotation has reached cannot show that this one is over, so ask the control planes.
    if (history.rotation && !facts.ca.history && !options.replaceCa) {
      this.#checkoutCheck ??= refuseOlderCheckout(this.context)
      await this.#checkoutCheck
    }
    const served = await this.#servedChain(node, facts, options.changesMode)
    const [leaf, ...sent] = served
    if (!leaf || leaf.notAfter < new Date()) return []
    const { issuer = cas.bundle[0] } = options
    const issuers = [issuer, ...intermediates]
    if (leaf.isSignedBy(issuer) && (folder.settings.vault || sent.every((ca) => includesCa(issuers, ca)))) return []
    const earlierCas = knownCas(history).map(({ certificate }) => certificate)
    const fromOwnCa = isSignedByAny(served, [issuer, ...clientBundle(cas), ...earlierCas])
    // A CA rotation updates the clients itself, and trust apply has already given them this folder's CA.
    if (fromOwnCa ? history.rotation : isKubeletSelfSigned(leaf) && readTrustRecord(folder.dir)) return []

    const { known, unknown } = await this.#findVerifiers(node)
    const acceptsNext = (trusted: Certificates): boolean => acceptsIssuers(trusted, issuers)
    const { rejecting, uncertain } = clientsAtRisk(known, served, acceptsNext)
    const origin = `its certificate is from ${quoted(leaf.issuer)}`
    const replacesCa = options.replaceCa && (foreignCa(facts.ca, cas) !== undefined || cas.isBehind(facts.ca))
    const trustFirst =
      `First have the clients trust this folder's CA as well: certlet trust apply${replacesCa ? ' --replace-ca' : ''}. ` +
      'It needs every node recorded: certlet node import --from-cluster'
    if (rejecting.length > 0 && !(replacesCa && options.force)) {
      const cause = `${origin}, and ${listed(rejecting)} would reject one from ${quoted(issuer.subject)}`
      throw new CertletError('client-would-reject', cause, trustFirst)
    }
    // A certificate from another real CA suggests that some client verifies it, so unread clients count too.
    const doubts = fromOwnCa || isKubeletSelfSigned(leaf) ? uncertain : [...uncertain, ...unknown]
    if (doubts.length > 0 && !options.force) {
      const cause = `${origin}, and clients may trust only that CA: ${listed(doubts, 3)}`
      const hint = `${trustFirst}. If you know that they accept this folder's CA, or verify nothing, pass --force.`
      throw new CertletError('clients-unknown', cause, hint)
    }
    const outdated = known.filter(({ trusted }) => !acceptsNext(trusted)).map(({ name }) => name)
    return outdated.length > 0 ? [`${listed(outdated)} will reject it until you run certlet trust apply`] : []
  }

  /** Call before a kubelet goes back to an earlier pair. An empty chain means that it will sign one itself. */
  async checkEarlierPair(
    node: RemoteNode,
    facts: Facts,
    { chain, force }: { chain: Certificates; force: boolean },
  ): Promise<string[]> {
    const served = await this.#servedChain(node, facts, facts.kubelet.serverTlsBootstrap)
    const [leaf, ...sent] = served
    const sameCa = this.context.cas.bundle.some((ca) => leaf?.isSignedBy(ca) && chain[0]?.isSignedBy(ca))
    if (!leaf || (sameCa && sent.every((ca) => includesCa(chain, ca)))) return []
    const { known } = await this.#findVerifiers(node)
    const { rejecting } = clientsAtRisk(known, served, (trusted) => accepts(trusted, chain))
    if (rejecting.length === 0) return []
    const cause = `${listed(rejecting)} would reject the earlier certificate`
    if (force) return [cause]
    const hint = 'First have them trust its CA, or stop verifying. Pass --force for a node that is leaving the cluster.'
    throw new CertletError('client-would-reject', cause, hint)
  }

  async #servedChain(node: RemoteNode, facts: Facts, mayIgnoreFiles = false): Promise<Certificates> {
    const mayDiffer = mayIgnoreFiles || this.context.folder.state.get(node.spec.name).awaitingRestart !== undefined
    return (mayDiffer ? await handshakeIfListening(node, facts) : undefined)?.chain ?? facts.installed.chain
  }

  #findVerifiers(connected: RemoteNode): Promise<Verifiers> {
    this.#verifiers ??= findVerifiers(this.context, connected)
    return this.#verifiers
  }
}

const readFolderFiles = (dir: string) => ({ history: readCaHistory(dir), intermediates: readChain(dir) })

/** Logs in to the control planes, and asks the Kubernetes API about the other clients if it is available. */
async function findVerifiers({ folder, connections, cluster }: Context, connected: RemoteNode): Promise<Verifiers> {
  const { spec } = connected
  const others = controlPlanesOf({ folder, cluster }).filter(({ name }) => name !== spec.name)
  const specs = spec.role === 'control-plane' ? [spec, ...others] : others
  const reports = await readControlPlanes(connections, specs, connected)
  const { api } = cluster
  if (api) return (await import('../verifiers/in-cluster.js')).clusterVerifiers(cluster, api, reports)
  return reports.length > 0 ? apiServerVerifiers(reports) : { known: [], unknown: ['no control plane is recorded'] }
}

/** Of the clients that accept `served`: those that would reject the next certificate, and those that might. */
function clientsAtRisk(
  clients: readonly Verifier[],
  served: Certificates,
  acceptsNext: (trusted: Certificates) => boolean,
): { rejecting: string[]; uncertain: string[] } {
  const accepting = clients.filter(({ trusted }) => accepts(trusted, served))
  // If a CA file has changed since the client read it, only a CA that is in use is known to be loaded.
  const isUncertain = ({ trusted, loaded }: Verifier): boolean =>
    !loaded && !acceptsNext(trusted.filter((ca) => accepts([ca], served)))
  return {
    rejecting: accepting.filter(({ trusted }) => !acceptsNext(trusted)).map(({ name }) => name),
    uncertain: accepting.filter(isUncertain).map(({ name }) => `${name} may not have loaded its current CA file`),
  }
}

/** Refuses an outdated checkout, for changes that no single node can refuse: a rotation's stage, ConfigMaps, Secrets. */
export async function refuseOlderCheckout(
  { folder, cluster, connections, cas }: Pick<Context, 'folder' | 'cluster' | 'connections' | 'cas'>,
  refuse = refuseBehind,
): Promise<ControlPlaneReport[]> {
  const controlPlanes = controlPlanesOf({ folder, cluster }).filter(hasLogin)
  const specs = controlPlanes.length > 0 ? controlPlanes : folder.nodes.filter(hasLogin).slice(0, WORKER_SAMPLE)
  const reports = await readControlPlanes(connections, specs)
  checkNodeCas(reports, cas, refuse)
  return reports
}

/** Runs `refuse` on the CA files of each node that could be read. */
export function checkNodeCas(reports: readonly ControlPlaneReport[], cas: OwnCas, refuse: typeof refuseBehind): void {
  for (const { name, ca } of reports) {
    try {
      if (ca) refuse(ca, cas)
    } catch (error) {
      throw withNodeName(name, error)
    }
  }
}

/** A CA rotation repeats the `trust apply` that the folder records, which would undo a later `trust remove`. */
export function refuseRemovedTrust(reports: readonly ControlPlaneReport[]): void {
  const servers = reports.flatMap(({ server }) => server ?? [])
  if (servers.length === 0 || servers.some(({ isBundle }) => isBundle)) return
  const cause = 'this checkout records trust apply, but no API server verifies kubelets with the bundle'
  throw folderBehind(cause, 'Otherwise first run certlet trust apply, or certlet trust remove.')
}
