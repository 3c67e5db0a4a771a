// What the usual names of groups say of their hosts.

/** A 'lead' is a control plane in the words of k3s, RKE2 or k0s. Elsewhere those words name a plain 'member'. */
type Kind =
  'control-plane' | 'lead' | 'worker' | 'node' | 'cluster' | 'member' | 'bastion' | 'etcd' | 'support' | 'replica'

/** A plain 'node' has no stated role. An 'unplaced' host is in no group that is known here. */
export type InferredRole = 'control-plane' | 'worker' | 'node' | 'bastion' | 'etcd' | 'support' | 'unplaced'

const PRODUCT = '(?:kube|k8s|kubernetes|k3s|k0s|rke2?)'
const OF_PRODUCT = new RegExp(`(?:^|_)${PRODUCT}|^calico_rr$`)
const LEAD = /^(?:(?:k3s|rke2)_?server|k0s_?controller)s?$/
const named = (words: string) => new RegExp(`^(?:${PRODUCT}_?)?(?:${words})s?(?:_(?:node|host|server)s?)?$`)

/** Such as k8s_gpu_workers or prod_k8s_masters. */
const qualifiedBy = (words: string) => new RegExp(`(?:^|(?<!no[nt]?)_)${PRODUCT}_(?:\\w+_)?(?:${words})s?(?:_nodes?)?$`)

/** Whole names only: db_master must not earn its hosts the CA key. */
const KINDS: readonly (readonly [Kind, RegExp])[] = [
  ['control-plane', named('control_?plane|master|cp')],
  ['lead', LEAD],
  ['worker', named('worker|minion|agent|slave')],
  ['node', named('node')],
  ['member', named('server|controller')],
  ['cluster', new RegExp(`^(?:${PRODUCT}(?:_cluster|_hosts)?|calico_rr)$`)],
  ['worker', qualifiedBy('worker')],
  ['member', qualifiedBy('control_?plane|master')],
  ['replica', /^(?:replica|standby)s?$/],
  ['bastion', named('bastion|jump(?:_?(?:host|box))?')],
  ['etcd', named('etcd')],
  ['support', named('lb|load_?balancer|haproxy|nfs|proxmox|gfs_cluster')],
]
const NO_NODES = ['bastion', 'etcd', 'support'] as const

export interface KnownGroup {
  kind: Kind
  /** Whether the name itself says that it is about Kubernetes. */
  explicit: boolean
  /** Whether it is a child of a group other than "all". */
  nested: boolean
}

export function knownGroup(group: string, parents: readonly string[] = []): KnownGroup | undefined {
  const spelled = (text: string) => text.toLowerCase().replaceAll('-', '_')
  // "server" as a child of "k3s_cluster" is "k3s_server". Alone it may be every machine, as "controller" may run Ansible.
  const qualified = parents.map((parent) => `${spelled(parent).replace(/_cluster$/, '')}_${spelled(group)}`)
  const name = qualified.find((each) => LEAD.test(each)) ?? spelled(group)
  const kind = KINDS.find(([, pattern]) => pattern.test(name))?.[0]
  if (!kind) return undefined
  const ofNodes = !NO_NODES.some((each) => each === kind)
  const nested = parents.some((parent) => parent !== 'all')
  return { kind, explicit: ofNodes && (OF_PRODUCT.test(name) || /^control_?plane/.test(name)), nested }
}

const isInCluster = (groups: readonly KnownGroup[]): boolean => groups.some(({ explicit }) => explicit)

/** Takes the known groups of each host, and answers in the same order. */
export function standingsOf(hosts: readonly (readonly KnownGroup[])[]): InferredRole[] {
  const explicit = new Set(hosts.flatMap((groups) => groups.filter((each) => each.explicit).map(({ kind }) => kind)))
  const workersYield = explicit.has('worker') || explicit.has('node') || explicit.has('cluster')
  // Workers that are not the cluster's have a master of their own, as has a parent such as "mysql".
  const hasBareWorkers = hosts.some(
    (groups) => !isInCluster(groups) && groups.some(({ kind }) => kind === 'worker' || kind === 'replica'),
  )
  // Salt, Jenkins and databases have masters and agents too, so such a word yields to a group that names Kubernetes.
  const yields = (group: KnownGroup, inCluster: boolean): boolean => {
    if (group.explicit) return false
    if (group.kind === 'worker' || group.kind === 'node') return !inCluster && workersYield
    if (group.kind !== 'control-plane') return false
    return (
      explicit.has(group.kind) ||
      (!inCluster && explicit.has('lead')) ||
      (!inCluster && (explicit.has('cluster') || (workersYield && (hasBareWorkers || group.nested))))
    )
  }
  const own = hosts.map((groups) => {
    const inCluster = isInCluster(groups)
    const kinds = new Set(groups.filter((each) => !yields(each, inCluster)).map(({ kind }) => kind))
    if (inCluster) kinds.add('cluster')
    return kinds
  })
  // A lead that is an agent too, or stands beside "k3s_masters", is in a group of all the machines.
  if (!own.some((kinds) => kinds.has('control-plane')))
    for (const kinds of own) if (kinds.has('lead') && !kinds.has('worker')) kinds.add('control-plane')
  const hasControlPlanes = own.some((kinds) => kinds.has('control-plane'))
  return own.map((kinds): InferredRole => {
    if (kinds.has('control-plane')) return 'control-plane'
    // "nodes" may be all of them, unless the control planes are named.
    const works = kinds.has('worker') || (kinds.has('node') && hasControlPlanes)
    // A worker that may be a control plane under another name is not demoted.
    const mayLead = !hasControlPlanes && kinds.has('member')
    if (works && !mayLead) return 'worker'
    if (works || kinds.has('node')) return 'node'
    return NO_NODES.find((kind) => kinds.has(kind)) ?? (kinds.has('cluster') ? 'node' : 'unplaced')
  })
}
