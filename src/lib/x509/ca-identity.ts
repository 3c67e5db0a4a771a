import { type Certificate, matchesKey } from './certificate.js'

// The cluster CAs of kubeadm, kOps, skuba, RKE, minikube, K3s, RKE2 and Talos, and kubeadm's etcd and front-proxy CAs.
// A CA that `cluster ca rotate` made has a date and four hex digits after its name.
const CLUSTER_CA =
  /(^|, )CN=(kubernetes(-ca)?|kube-ca|minikubeCA|(k3s|rke2)-(server|client)-ca@\d+|front-proxy-ca|etcd-ca)(-\d{8}-[\da-f]{4})?(,|$)|^O=kubernetes$/i

export const isSelfIssued = ({ subjectDer, issuerDer }: Certificate): boolean => subjectDer.equals(issuerDer)

/** A kubelet with no certificate makes a CA named HOST-ca@TIME, signs one named HOST@TIME, and drops the CA's key. */
export const isKubeletSelfSigned = (leaf: Certificate): boolean =>
  isSelfIssued(leaf) || (/^CN=.+-ca@\d+$/.test(leaf.issuer) && /^CN=.+@\d+$/.test(leaf.subject))

/** A CA may have several certificates. What it signed verifies against any that has its name and key. */
export function isSameCa(one: Certificate, other: Certificate): boolean {
  return one.subjectDer.equals(other.subjectDer) && matchesKey(one, other.publicKey)
}

export const hasClusterCaName = ({ subject }: Certificate): boolean => CLUSTER_CA.test(subject)

/** `ca`, its issuer and so on, as far as `pool` holds valid CAs. */
export function issuerChainOf(ca: Certificate, pool: readonly Certificate[], now = new Date()): Certificate[] {
  const valid = pool.filter(({ isCa, notBefore, notAfter }) => isCa && notBefore <= now && now <= notAfter)
  const chain = [ca]
  for (let child = ca; !isSelfIssued(child); ) {
    const parent = valid.find(
      (each) =>
        each.subjectDer.equals(child.issuerDer) &&
        !chain.some((seen) => isSameCa(seen, each)) &&
        child.isSignedBy(each),
    )
    if (!parent) break
    chain.push(parent)
    child = parent
  }
  return chain
}

/** Whether two bundles have a CA in common. */
export const sharesCa = (one: readonly Certificate[], other: readonly Certificate[]): boolean =>
  one.some((ca) => other.some((each) => isSameCa(ca, each)))
