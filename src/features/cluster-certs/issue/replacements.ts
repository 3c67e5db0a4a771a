import type { KeyObject } from 'node:crypto'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CertificateContents, clientContents, copiedContents } from '../../../lib/x509/contents.js'
import { type KeyType, nearestKeyType } from '../../../lib/x509/keys.js'
import { nodeIdentity } from '../../../lib/x509/subject.js'
import { forbiddenName } from '../../../lib/x509/verify.js'
import { certificateFileOf } from '../lookup.js'
import type { Leaf, LeafName, NodePki, Replacement } from '../model.js'
import { type ControlPlaneAuthority, keyHolder, refuseClockAhead } from './authority.js'
import { withoutEarlierKey } from './earlier-key.js'
import { earlierCertificate, type Issuer, type Issuers, issuerFor } from './issuer.js'
import { discardReplacements, makeKeys } from './new-keys.js'
import { refuseUnrenewable } from './renewable.js'

export interface LeafOrder {
  leaf: Leaf
  /** All its DNS names and addresses, if they are to change. */
  names?: readonly string[] | undefined
  lifetimeMs: number
}

export interface Draft extends LeafOrder, Issuer {
  name: LeafName
  keyType: KeyType
  contents(key: KeyObject): CertificateContents
}

/** Says what each new certificate will hold, or throws why it cannot be issued. Only a kubelet's login needs `nodeName`. */
export function draftReplacements(
  pki: NodePki,
  orders: readonly LeafOrder[],
  issuers: Issuers,
  nodeName: string | undefined,
): Draft[] {
  if (orders.length === 0) return []
  const leaves = orders.map(({ leaf }) => leaf)
  refuseUnrenewable(pki, leaves, issuers, nodeName)
  const shortest = Math.min(...orders.map(({ lifetimeMs }) => lifetimeMs))
  issuers.authority.refuseWrongClocks(shortest)
  refuseClockAhead(pki, shortest)
  return onePerFile(orders).map((order) => draftOf(order, issuerFor(pki, order.leaf, issuers), nodeName))
}

/** Makes new keys on the node, and has them signed. Nothing that is in use changes. */
export async function issueReplacements(
  node: RemoteNode,
  pki: NodePki,
  drafts: readonly Draft[],
  authority: ControlPlaneAuthority,
): Promise<Replacement[]> {
  if (drafts.length === 0) return []
  // A node that says it holds a CA key signs for itself alone. Otherwise that word would spare it the proof.
  const signerOf = ({ ca }: Draft) => keyHolder({ node, pki }, ca)
  const copiedElsewhere = drafts.filter((draft) => draft.name !== 'kubelet.conf' && !signerOf(draft))
  await requireEarlierKeys(node, copiedElsewhere)
  const keys = await makeKeys(node, drafts)
  try {
    return await Promise.all(
      keys.map(async (draft): Promise<Replacement> => {
        const { leaf, ca, keyPath, lifetimeMs } = draft
        const certificate = await authority.issue(ca, draft.contents(draft.publicKey), lifetimeMs, signerOf(draft))
        return { leaf, chain: [certificate, ...draft.intermediates], keyPath }
      }),
    )
  } catch (error) {
    await discardReplacements(node, keys)
    throw error
  }
}

/** Of leaves that share their files, the one whose names change is kept. */
function onePerFile(orders: readonly LeafOrder[]): LeafOrder[] {
  const groups = groupBy(orders, ({ leaf }) => certificateFileOf(leaf))
  return [...groups.values()].flatMap((group) => group.find(({ names }) => names) ?? group.slice(0, 1))
}

function draftOf(order: LeafOrder, issuer: Issuer, nodeName: string | undefined): Draft {
  const { leaf, names } = order
  const common = { ...order, ...issuer, name: leaf.name }
  if (leaf.name === 'kubelet.conf') {
    // As the kubelet asks for it. With any other subject, it would request a new one at once.
    const identity = nodeIdentity(requireName(nodeName))
    return { ...common, keyType: 'p256', contents: (key) => clientContents(identity, key) }
  }
  refuseForbiddenNames(issuer.ca, names ?? [])
  const earlier = earlierCertificate(leaf)
  const keyType = nearestKeyType(earlier.publicKey)
  return { ...common, keyType, contents: (key) => copiedContents(earlier, key, names) }
}

function refuseForbiddenNames(ca: Certificate, names: readonly string[]): void {
  const forbidden = forbiddenName(ca, names)
  if (forbidden === undefined) return
  const message = `the CA's name constraints forbid ${forbidden}, so clients would reject the certificate`
  throw new CertletError('name-not-permitted', message, 'Choose a name that the CA permits.')
}

function requireName(nodeName: string | undefined): string {
  if (nodeName) return nodeName
  throw new CertletError(
    'unknown-node-name',
    "the name of this host's Node is unknown, and its kubelet's login is made from that name",
    "Record the host in a cluster folder under its Node's name, and run this there.",
  )
}

/** Without this, a control plane that lacks a CA key could get a copy of any certificate that it has seen. */
async function requireEarlierKeys(node: RemoteNode, drafts: readonly Draft[]): Promise<void> {
  const leaves = drafts.map(({ leaf }) => leaf)
  const unproven = await withoutEarlierKey(node, leaves)
  if (unproven.length === 0) return
  throw new CertletError(
    'earlier-key-missing',
    `it has neither the CA key nor the earlier key of ${listed(namesOf(unproven))}, so no other control plane signs for it`,
    "Restore the earlier key, or copy the CA's key there from another control plane. Then run this again.",
  )
}
