// Refuses to move a kubelet to a certificate that a client which accepts it now would reject.
import { knownCas, readCaHistory } from '../../cluster/ca-rotation.js'
import { readChain } from '../../cluster/ca-store.js'
import { readTrustRecord } from '../../cluster/trust-record.js'
import { CertletError } from '../../errors.js'
import { among, clientBundle, foreignCa } from '../../node/ca-files.js'
import type { Facts } from '../../node/facts.js'
import { lookIfListening } from '../../node/probe.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { listed, quoted } from '../../text.js'
import type { Certificate } from '../../x509/certificate.js'
import { isKubeletsOwn } from '../../x509/lineage.js'
import { refuseOlderCheckout } from '../ca-rotation/older-checkout.js'
import type { Run } from '../run.js'
import { isSignedByAny } from './cluster-ca.js'
import { accepts, acceptsIssuers, findVerifiers, type Verifier, type Verifiers } from './verifiers.js'

type Certificates = readonly Certificate[]
type Accepted = (trusted: Certificates) => boolean

export interface NewIssuer {
  /** Goes on where the clients cannot be seen, and with `replaceCa` past those of the CA that is replaced. */
  force: boolean
  replaceCa: boolean
  /** By default, the folder's signing CA. */
  issuer?: Certificate | undefined
  /** The kubelet changes its mode, and so may not be serving kubelet.crt. */
  changesMode?: boolean
}

const extend = (replacing: boolean): string =>
  `First have the clients trust this folder's CA as well: certlet trust apply${replacing ? ' --replace-ca' : ''}. ` +
  'It needs every node recorded: certlet node import --from-cluster'

const asked = new WeakMap<Run, Promise<Verifiers>>()

/** Once a run, however many nodes ask. */
function verifiersOf(run: Run, node: RemoteNode): Promise<Verifiers> {
  const found = asked.get(run) ?? findVerifiers(run, node)
  asked.set(run, found)
  return found
}

/** Of the clients that accept `before`: those that would reject what follows, and those that may. */
function losers(known: readonly Verifier[], before: Certificates, accepted: Accepted) {
  const content = known.filter(({ trusted }) => accepts(trusted, before))
  // Of a list that has changed since the client read it, only a CA that is in use is known to be loaded.
  const inDoubt = ({ trusted, loaded }: Verifier): boolean =>
    !loaded && !accepted(trusted.filter((ca) => accepts([ca], before)))
  return {
    sure: content.filter(({ trusted }) => !accepted(trusted)).map(({ name }) => name),
    unsure: content.filter(inDoubt).map(({ name }) => `${name} may not have loaded its present CA file`),
  }
}

async function servedNow(run: Run, node: RemoteNode, facts: Facts, changesMode = false): Promise<Certificates> {
  const mayDiffer = changesMode || run.folder.memory.get(node.spec.name).awaitingRestart !== undefined
  return (mayDiffer ? await lookIfListening(node, facts) : undefined)?.chain ?? facts.installed.chain
}

/** Before a certificate is issued. A renewal from the same CA costs no command. Returns warnings. */
export async function guardNewIssuer(run: Run, node: RemoteNode, facts: Facts, options: NewIssuer): Promise<string[]> {
  const { dir, settings } = run.folder
  const history = readCaHistory(dir)
  // A node that no rotation has reached cannot show that this one is over.
  if (history.rotation && !facts.ca.history && !options.replaceCa) await refuseOlderCheckout(run)
  const before = await servedNow(run, node, facts, options.changesMode)
  const [leaf, ...sent] = before
  if (!leaf || leaf.notAfter < new Date()) return []
  const { issuer = run.cas.bundle[0] } = options
  const issuers = [issuer, ...readChain(dir)]
  if (leaf.isSignedBy(issuer) && (settings.vault || sent.every((ca) => among(issuers, ca)))) return []
  const past = knownCas(history).map(({ certificate }) => certificate)
  const own = isSignedByAny(before, [issuer, ...clientBundle(run.cas), ...past])
  // A CA rotation brings the clients along by itself, and trust apply has given them this folder's CA.
  if (own ? history.rotation : isKubeletsOwn(leaf) && readTrustRecord(dir)) return []

  const { known, unseen } = await verifiersOf(run, node)
  const accepted: Accepted = (trusted) => acceptsIssuers(trusted, issuers)
  const { sure, unsure } = losers(known, before, accepted)
  const signed = `its certificate is from ${quoted(leaf.issuer)}`
  const replacing = options.replaceCa && (foreignCa(facts.ca, run.cas) !== undefined || run.cas.isBehind(facts.ca))
  if (sure.length > 0 && !(replacing && options.force)) {
    const cause = `${signed}, and ${listed(sure)} would reject one from ${quoted(issuer.subject)}`
    throw new CertletError('client-would-reject', cause, extend(replacing))
  }
  // Somebody had a reason to give the kubelet a certificate from a real CA.
  const doubts = own || isKubeletsOwn(leaf) ? unsure : [...unsure, ...unseen]
  if (doubts.length > 0 && !options.force) {
    const cause = `${signed}, and clients may trust only that CA: ${listed(doubts, 3)}`
    const hint = `${extend(replacing)}. If you know that they accept this folder's CA, or verify nothing, pass --force.`
    throw new CertletError('clients-unknown', cause, hint)
  }
  const rejecting = known.filter(({ trusted }) => !accepted(trusted)).map(({ name }) => name)
  return rejecting.length > 0 ? [`${listed(rejecting)} will reject it until you run certlet trust apply`] : []
}

/** Before a kubelet goes back to an earlier pair; an empty chain stands for one that it is yet to sign itself. */
export async function guardEarlierPair(
  run: Run,
  node: RemoteNode,
  facts: Facts,
  { chain, force }: { chain: Certificates; force: boolean },
): Promise<string[]> {
  const before = await servedNow(run, node, facts, facts.kubelet.serverTlsBootstrap)
  const [leaf, ...sent] = before
  const sameCa = run.cas.bundle.some((ca) => leaf?.isSignedBy(ca) && chain[0]?.isSignedBy(ca))
  if (!leaf || (sameCa && sent.every((ca) => among(chain, ca)))) return []
  const { known } = await verifiersOf(run, node)
  const { sure } = losers(known, before, (trusted) => accepts(trusted, chain))
  if (sure.length === 0) return []
  const cause = `${listed(sure)} would reject the earlier certificate`
  if (force) return [cause]
  const hint = 'First have them trust its CA, or stop verifying. Pass --force for a node that is leaving the cluster.'
  throw new CertletError('client-would-reject', cause, hint)
}
