import { type Certificate, matchesKey } from './certificate.js'

// kubeadm, kOps, skuba, RKE, minikube, K3s, RKE2 and Talos; and kubeadm's two other CAs, which give as much away.
const CLUSTER_CA =
  /(^|, )CN=(kubernetes(-ca)?|kube-ca|minikubeCA|(k3s|rke2)-(server|client)-ca@\d+|front-proxy-ca|etcd-ca)(,|$)|^O=kubernetes$/i

export const isSelfIssued = ({ subjectDer, issuerDer }: Certificate): boolean => subjectDer.equals(issuerDer)

/** A kubelet left to itself makes a CA named HOST-ca@TIME, signs a certificate named HOST@TIME, and drops the CA's key. */
export const isKubeletSelfSigned = (leaf: Certificate): boolean =>
  isSelfIssued(leaf) || (/^CN=.+-ca@\d+$/.test(leaf.issuer) && /^CN=.+@\d+$/.test(leaf.subject))

/** One CA may have several certificates: what it signed verifies against any with its name and key. */
export function isSameCa(one: Certificate, other: Certificate): boolean {
  return one.subjectDer.equals(other.subjectDer) && matchesKey(one, other.publicKey)
}

export const hasClusterCaName = ({ subject }: Certificate): boolean => CLUSTER_CA.test(subject)

/** `ca`, its issuer and so on upwards, as far as `pool` holds valid ones. */
export function issuerChainOf(ca: Certificate, pool: readonly Certificate[], now = new Date()): Certificate[] {
  const valid = pool.filter(({ isCa, notBefore, notAfter }) => isCa && notBefore <= now && now <= notAfter)
  const line = [ca]
  for (let child = ca; !isSelfIssued(child); ) {
    const parent = valid.find(
      (each) =>
        each.subjectDer.equals(child.issuerDer) && !line.some((seen) => isSameCa(seen, each)) && child.isSignedBy(each),
    )
    if (!parent) break
    line.push(parent)
    child = parent
  }
  return line
}
