// What the usual names of groups say of their hosts.

type Kind = 'control-plane' | 'worker' | 'node' | 'cluster' | 'server' | 'controller' | 'bastion' | 'etcd' | 'support'

/** A plain 'node' has no stated role. An 'unplaced' host is in no group that is known here. */
export type Standing = 'control-plane' | 'worker' | 'node' | 'bastion' | 'etcd' | 'support' | 'unplaced'

const PRODUCT = '(?:kube|k8s|kubernetes|k3s|k0s|rke2?)'
const OF_PRODUCT = new RegExp(`^(?:${PRODUCT}|calico_rr$)`)
const named = (words: string) => new RegExp(`^(?:${PRODUCT}_?)?(?:${words})s?(?:_(?:node|host|server)s?)?$`)

/** Whole names only: db_master must not earn its hosts the CA key. */
const KINDS: readonly (readonly [Kind, RegExp])[] = [
  ['control-plane', named('control_?plane|master|cp')],
  ['control-plane', /^(?:(?:k3s|rke2)_?server|k0s_?controller)s?$/],
  ['worker', named('worker|minion|agent')],
  ['node', named('node')],
  ['server', named('server')],
  ['controller', named('controller')],
  ['cluster', new RegExp(`^(?:${PRODUCT}(?:_cluster|_hosts)?|calico_rr)$`)],
  ['bastion', named('bastion|jump(?:_?(?:host|box))?')],
  ['etcd', named('etcd')],
  ['support', named('lb|load_?balancer|haproxy|nfs|proxmox|gfs_cluster')],
]
const NO_NODES = ['bastion', 'etcd', 'support'] as const

export interface KnownGroup {
  name: string
  kind: Kind
  /** Whether the name itself says that it is about Kubernetes. */
  explicit: boolean
}

export function knownGroup(group: string): KnownGroup | undefined {
  const name = group.toLowerCase().replaceAll('-', '_')
  const kind = KINDS.find(([, pattern]) => pattern.test(name))?.[0]
  if (!kind) return undefined
  const ofNodes = !NO_NODES.some((each) => each === kind)
  return { name, kind, explicit: ofNodes && (OF_PRODUCT.test(name) || /^control_?plane/.test(name)) }
}

const isInCluster = (groups: readonly KnownGroup[]): boolean => groups.some(({ explicit }) => explicit)

/** Takes the known groups of each host, and answers in the same order. */
export function standingsOf(hosts: readonly (readonly KnownGroup[])[]): Standing[] {
  const explicit = new Set(hosts.flatMap((groups) => groups.filter((each) => each.explicit).map(({ kind }) => kind)))
  const workersYield = explicit.has('worker') || explicit.has('node') || explicit.has('cluster')
  // Workers that are not the cluster's have a master of their own.
  const hasBareWorkers = hosts.some((groups) => !isInCluster(groups) && groups.some(({ kind }) => kind === 'worker'))
  // Salt, Jenkins and databases have masters and agents too, so such a word yields to a group that names Kubernetes.
  const yields = (group: KnownGroup, inCluster: boolean): boolean => {
    if (group.explicit) return false
    if (group.kind === 'worker' || group.kind === 'node') return !inCluster && workersYield
    if (group.kind !== 'control-plane') return false
    return explicit.has(group.kind) || (!inCluster && (explicit.has('cluster') || (workersYield && hasBareWorkers)))
  }
  const own = hosts.map((groups) => {
    const inCluster = isInCluster(groups)
    const kinds = new Set(groups.filter((each) => !yields(each, inCluster)).map(({ kind }) => kind))
    if (inCluster) kinds.add('cluster')
    // Elsewhere "servers" is every machine, and "controller" the one that runs Ansible.
    const under = (product: RegExp) => groups.some(({ name, kind }) => kind === 'cluster' && product.test(name))
    if ((kinds.has('server') && under(/^(?:k3s|rke2)/)) || (kinds.has('controller') && under(/^k0s/)))
      kinds.add('control-plane')
    return kinds
  })
  const hasControlPlanes = own.some((kinds) => kinds.has('control-plane'))
  return own.map((kinds): Standing => {
    if (kinds.has('control-plane')) return 'control-plane'
    // "nodes" may be all of them, unless the control planes are named.
    const works = kinds.has('worker') || (kinds.has('node') && hasControlPlanes)
    const mayLead = !hasControlPlanes && kinds.has('controller')
    if (works && !mayLead) return 'worker'
    if (works || kinds.has('node')) return 'node'
    return NO_NODES.find((kind) => kinds.has(kind)) ?? (kinds.has('cluster') ? 'node' : 'unplaced')
  })
}
