// What Kubernetes and kubeadm grant in a new cluster. A binding's name and labels prove nothing, so its grants are compared.
const JOINING_NODES = 'Group system:bootstrappers:kubeadm:default-node-token'
const NODES = 'Group system:nodes'
const USERS = 'Group system:authenticated'
const CONTROLLER_MANAGER = 'User system:kube-controller-manager'
const SCHEDULER = 'User system:kube-scheduler'

const account = (name: string): string => `ServiceAccount kube-system/${name}`

const SUBJECTS_BY_ROLE = new Map(
  Object.entries({
    'cluster-admin': ['Group system:masters', 'Group kubeadm:cluster-admins'],
    'extension-apiserver-authentication-reader': [CONTROLLER_MANAGER, SCHEDULER],
    'kube-proxy': [JOINING_NODES],
    'kubeadm:get-nodes': [JOINING_NODES],
    'kubeadm:kubeadm-certs': [JOINING_NODES],
    'kubeadm:kubelet-config': [JOINING_NODES, NODES],
    'kubeadm:nodes-kubeadm-config': [JOINING_NODES, NODES],
    'system::leader-locking-kube-controller-manager': [
      CONTROLLER_MANAGER,
      account('kube-controller-manager'),
      account('leader-election-controller'),
    ],
    'system::leader-locking-kube-scheduler': [SCHEDULER, account('kube-scheduler')],
    'system:basic-user': [USERS],
    'system:certificates.k8s.io:certificatesigningrequests:nodeclient': [JOINING_NODES],
    'system:certificates.k8s.io:certificatesigningrequests:selfnodeclient': [NODES],
    'system:coredns': [account('coredns')],
    'system:discovery': [USERS],
    'system:kube-controller-manager': [CONTROLLER_MANAGER],
    'system:kube-dns': [account('kube-dns')],
    'system:kube-scheduler': [SCHEDULER],
    'system:monitoring': ['Group system:monitoring'],
    'system:node-bootstrapper': [JOINING_NODES],
    'system:node-proxier': ['User system:kube-proxy', account('kube-proxy')],
    'system:public-info-viewer': [USERS, 'Group system:unauthenticated'],
    'system:service-account-issuer-discovery': ['Group system:serviceaccounts'],
    'system:volume-scheduler': [SCHEDULER],
  }),
)

/** `subject` is "KIND NAME", or "KIND NAMESPACE/NAME". */
export function isStockGrant(role: string, subject: string): boolean {
  // Each release adds controllers, and each has a service account with the name of its role.
  const controller = /^system:controller:(.+)$/.exec(role)?.[1]
  if (controller) return subject === account(controller)
  return SUBJECTS_BY_ROLE.get(role)?.includes(subject) === true
}
