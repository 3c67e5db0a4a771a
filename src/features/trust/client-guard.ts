// Refuses to move a kubelet to a certificate that a client which accepts it now would reject.

import type { Context } from '../../core/context/context.js'
import { knownCas, readCaHistory } from '../../core/folder/ca-rotation.js'
import { readChain } from '../../core/folder/ca-store.js'
import { readTrustRecord } from '../../core/folder/trust-record.js'
import { among, clientBundle, foreignCa } from '../../core/node/ca-files.js'
import type { Facts } from '../../core/node/facts.js'
import { lookIfListening } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { CertletError } from '../../lib/errors.js'
import { listed, quoted } from '../../lib/text.js'
import { isKubeletSelfSigned } from '../../lib/x509/ca-identity.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { isSignedByAny } from './cluster-ca.js'
import { findVerifiers } from './find-verifiers.js'
import { refuseOlderCheckout } from './older-checkout.js'
import { accepts, acceptsIssuers, type Verifier, type Verifiers } from './verifiers.js'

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

const asked = new WeakMap<Context, Promise<Verifiers>>()

/** Once a run, however many nodes ask. */
function verifiersOf(context: Context, node: RemoteNode): Promise<Verifiers> {
  const found = asked.get(context) ?? findVerifiers(context, node)
  asked.set(context, found)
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

async function servedNow(context: Context, node: RemoteNode, facts: Facts, changesMode = false): Promise<Certificates> {
  const mayDiffer = changesMode || context.folder.state.get(node.spec.name).awaitingRestart !== undefined
  return (mayDiffer ? await lookIfListening(node, facts) : undefined)?.chain ?? facts.installed.chain
}

/** Before a certificate is issued. A renewal from the same CA costs no command. Returns warnings. */
export async function guardNewIssuer(
  context: Context,
  node: RemoteNode,
  facts: Facts,
  options: NewIssuer,
): Promise<string[]> {
  const { dir, settings } = context.folder
  const history = readCaHistory(dir)
  // A node that no rotation has reached cannot show that this one is over.
  if (history.rotation && !facts.ca.history && !options.replaceCa) await refuseOlderCheckout(context)
  const before = await servedNow(context, node, facts, options.changesMode)
  const [leaf, ...sent] = before
  if (!leaf || leaf.notAfter < new Date()) return []
  const { issuer = context.cas.bundle[0] } = options
  const issuers = [issuer, ...readChain(dir)]
  if (leaf.isSignedBy(issuer) && (settings.vault || sent.every((ca) => among(issuers, ca)))) return []
  const past = knownCas(history).map(({ certificate }) => certificate)
  const own = isSignedByAny(before, [issuer, ...clientBundle(context.cas), ...past])
  // A CA rotation brings the clients along by itself, and trust apply has given them this folder's CA.
  if (own ? history.rotation : isKubeletSelfSigned(leaf) && readTrustRecord(dir)) return []

  const { known, unseen } = await verifiersOf(context, node)
  const accepted: Accepted = (trusted) => acceptsIssuers(trusted, issuers)
  const { sure, unsure } = losers(known, before, accepted)
  const signed = `its certificate is from ${quoted(leaf.issuer)}`
  const replacing =
    options.replaceCa && (foreignCa(facts.ca, context.cas) !== undefined || context.cas.isBehind(facts.ca))
  if (sure.length > 0 && !(replacing && options.force)) {
    const cause = `${signed}, and ${listed(sure)} would reject one from ${quoted(issuer.subject)}`
    throw new CertletError('client-would-reject', cause, extend(replacing))
  }
  // Somebody had a reason to give the kubelet a certificate from a real CA.
  const doubts = own || isKubeletSelfSigned(leaf) ? unsure : [...unsure, ...unseen]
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
  context: Context,
  node: RemoteNode,
  facts: Facts,
  { chain, force }: { chain: Certificates; force: boolean },
): Promise<string[]> {
  const before = await servedNow(context, node, facts, facts.kubelet.serverTlsBootstrap)
  const [leaf, ...sent] = before
  const sameCa = context.cas.bundle.some((ca) => leaf?.isSignedBy(ca) && chain[0]?.isSignedBy(ca))
  if (!leaf || (sameCa && sent.every((ca) => among(chain, ca)))) return []
  const { known } = await verifiersOf(context, node)
  const { sure } = losers(known, before, (trusted) => accepts(trusted, chain))
  if (sure.length === 0) return []
  const cause = `${listed(sure)} would reject the earlier certificate`
  if (force) return [cause]
  const hint = 'First have them trust its CA, or stop verifying. Pass --force for a node that is leaving the cluster.'
  throw new CertletError('client-would-reject', cause, hint)
}
