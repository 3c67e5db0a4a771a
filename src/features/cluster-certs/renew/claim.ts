// Whether a host is the worker that it is taken for.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { CertletError } from '../../../lib/errors.js'
import { shellWord } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import type { Target } from '../access/discover.js'
import { caRecordOf } from '../ca/store.js'
import { targetFor } from '../ca/targets.js'
import { requireEarlierLogin } from '../issue/earlier-key.js'
import { knownClusterCas, otherCluster } from '../issue/issuer.js'
import { caOf, leafOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { isOfDroppedCa } from './misses-target.js'
import type { Renewal } from './options.js'

/** A CA may have been retired because its key or a login was stolen, so only the operator can vouch for its logins. */
export async function requireClaim(node: RemoteNode, pki: NodePki, worker: Target, renewal: Renewal): Promise<void> {
  const { nodeName, spec } = worker
  await requireEarlierLogin(node, pki, nodeName, knownClusterCas(renewal))
  const [login, target] = [leafOf(pki, 'kubelet.conf'), targetFor(renewal.targets, 'ca')]
  if (!login || !target || !isOfDroppedCa(login, target) || isNamed(worker, renewal)) return
  if (isBeingReplaced(login, renewal)) return
  throw new CertletError(
    'retired-ca',
    "it missed a rotation of the cluster's CA, and its kubelet's login is from a CA that is no longer trusted",
    `Check that ${spec.target} is this node's address. Then name it: certlet cluster renew ${shellWord(spec.name)}`,
  )
}

/** None of its copies would be edited, so it would count as being at the target. */
export function refuseOtherCluster(pki: NodePki, renewal: Renewal): void {
  const ca = caOf(pki, 'ca')
  if (!ca || !targetFor(renewal.targets, 'ca')) return
  if (!sharesCa(ca.certificates, knownClusterCas(renewal))) throw otherCluster(ca.path)
}

/** A pattern names no node. */
function isNamed({ nodeName, spec }: Target, { isUnattended, names }: Renewal): boolean {
  return !isUnattended && names.some((typed) => [nodeName, spec.name].includes(typed.toLowerCase()))
}

/** A rotation must accept the logins that it replaces. After a theft, those may be of a rotation that it broke off. */
function isBeingReplaced({ chain }: Leaf, { isCaChange, members }: Renewal): boolean {
  const rotation = isCaChange ? caRecordOf(members)?.rotation : undefined
  const pair = rotation?.cas.find(({ name }) => name === 'ca')
  return pair !== undefined && (rotation?.path === 'compromised' || isSignedByAny(chain, [pair.from, pair.to]))
}
