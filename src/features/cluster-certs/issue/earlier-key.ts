// A certificate is public. Only a signature shows that a host holds its key.
import { randomUUID, verify } from 'node:crypto'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { commandOf } from '../../../core/node/transaction.js'
import { CertletError, tryOr } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { type Certificate, isSignedByAny } from '../../../lib/x509/certificate.js'
import { identityOf, NODES_GROUP, nodeOfUser } from '../../../lib/x509/subject.js'
import { loginArguments } from '../login.js'
import { keyFileOf, leafOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { type KeyHolder, noOpenssl } from './authority.js'
import earlierKeySource from './earlier-key.sh?raw'
import { SigningQueue, signatureIn } from './signing-queue.js'

/** Its first words keep the signature from serving as anything else, such as a certificate request. */
const newChallenge = (): string => `certlet proof of possession ${randomUUID()}`

/** Whether a control plane can sign with the CA key that it reports. */
export async function provesKey({ node, keyPath }: KeyHolder, ca: Certificate): Promise<boolean> {
  const body = Buffer.from(newChallenge())
  const { signature } = await new SigningQueue(node).sign({ body, hash: 'sha256' }, keyPath)
  return tryOr(false, () => verify('sha256', body, ca.publicKey, signature))
}

/** The leaves whose keys the host cannot sign with. */
export async function withoutEarlierKey(node: RemoteNode, leaves: readonly Leaf[]): Promise<Leaf[]> {
  if (leaves.length === 0) return []
  const challenge = newChallenge()
  const entry = commandOf(leaves.map((leaf, id) => ['prove_key', id, ...loginArguments(leaf)]))
  const reply = await node.run({ entry, uses: ['login'], sources: [earlierKeySource] }, { challenge })
  const isProven = ({ chain: [earlier] }: Leaf, id: number): boolean => {
    const signature = signatureIn(reply.text(`proof ${id}`) ?? '')
    return (
      !!earlier && tryOr(false, () => verify('sha256', Buffer.from(`${challenge}\n`), earlier.publicKey, signature))
    )
  }
  return leaves.filter((leaf, id) => !isProven(leaf, id))
}

/** The Node that a login is for, if one of these CAs signed it. It may have expired. */
export function nodeOfLogin({ chain }: Leaf, clusterCas: readonly Certificate[]): string | undefined {
  if (!chain[0] || !isSignedByAny(chain, clusterCas)) return undefined
  const { user, groups } = identityOf(chain[0])
  return groups.includes(NODES_GROUP) ? nodeOfUser(user) : undefined
}

/** kubeadm's own way to a kubelet's kubeconfig. The next renewal replaces the login that it embeds. */
export const WRITE_LOGIN_ANEW =
  'give it a new kubelet.conf, restart its kubelet, and run this again. On a control plane, this prints one: ' +
  'kubectl -n kube-system get cm kubeadm-config -o jsonpath={.data.ClusterConfiguration} | ' +
  'kubeadm kubeconfig user --config /dev/stdin --org system:nodes --client-name system:node:NAME'

/** A Node's address is its kubelet's own claim. The host there must hold the key of that Node's login, expired or not. */
export async function requireEarlierLogin(
  node: RemoteNode,
  pki: NodePki,
  nodeName: string,
  clusterCas: readonly Certificate[],
): Promise<void> {
  const refusal = (reason: string) =>
    new CertletError(
      'not-that-node',
      `the host at the address of the Node ${quoted(nodeName)} cannot show that it is that Node: ${reason}`,
      `Check the Node's addresses. If the host is right, ${WRITE_LOGIN_ANEW}`,
    )
  const login = leafOf(pki, 'kubelet.conf')
  if (!login?.chain[0]) throw refusal("it has no kubelet's login that can be read")
  if (!isSignedByAny(login.chain, clusterCas)) throw refusal("this cluster's CA did not sign its kubelet's login")
  if (nodeOfLogin(login, clusterCas) !== nodeName)
    throw refusal(`its kubelet logs in as ${quoted(login.chain[0].subject)}`)
  if (!pki.facts.hasOpenssl) throw noOpenssl()
  const [unproven] = await withoutEarlierKey(node, [login])
  if (unproven) throw refusal(`${printable(keyFileOf(login))} does not hold the key of that login`)
}
