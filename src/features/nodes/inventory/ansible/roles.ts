// Infers the role of hosts from the usual names of their groups.

/** A 'node' has no stated role. An 'unplaced' host is in no recognised group. */
export type InferredRole = 'control-plane' | 'worker' | 'node' | 'bastion' | 'etcd' | 'support' | 'unplaced'

const PRODUCT = '(?:kube|k8s|kubernetes|k3s|k0s|rke2?)'
const OF_PRODUCT = new RegExp(`(?:^|_)${PRODUCT}|^calico_rr$`)
const DISTRO_SERVER = /^(?:(?:k3s|rke2)_?server|k0s_?controller)s?$/
const named = (words: string) => new RegExp(`^(?:${PRODUCT}_?)?(?:${words})s?(?:_(?:node|host|server)s?)?$`)

/** Such as k8s_gpu_workers or prod_k8s_masters. */
const qualifiedBy = (words: string) => new RegExp(`(?:^|(?<!no[nt]?)_)${PRODUCT}_(?:\\w+_)?(?:${words})s?(?:_nodes?)?$`)

/**
 * Whole names only: a group such as db_master must not get its hosts the CA key. A 'distro-server' is a control plane
 * in the terms of k3s, RKE2 or k0s. Other servers and controllers are 'member'.
 */
const KINDS = [
  ['control-plane', named('control_?plane|master|cp')],
  ['distro-server', DISTRO_SERVER],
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
] as const
const NOT_NODES = ['bastion', 'etcd', 'support'] as const

interface KnownGroup {
  kind: (typeof KINDS)[number][0]
  /** Whether the name itself says that it is about Kubernetes. */
  explicit: boolean
  /** Whether it is a child of a group other than "all". */
  nested: boolean
}

export function knownGroup(group: string, parents: readonly string[] = []): KnownGroup | undefined {
  const normalized = (text: string) => text.toLowerCase().replaceAll('-', '_')
  // "server" as a child of "k3s_cluster" means "k3s_server". By itself it may mean any machine.
  const qualified = parents.map((parent) => `${normalized(parent).replace(/_cluster$/, '')}_${normalized(group)}`)
  const name = qualified.find((each) => DISTRO_SERVER.test(each)) ?? normalized(group)
  const kind = KINDS.find(([, pattern]) => pattern.test(name))?.[0]
  if (!kind) return undefined
  const ofNodes = !NOT_NODES.some((each) => each === kind)
  const nested = parents.some((parent) => parent !== 'all')
  return { kind, explicit: ofNodes && (OF_PRODUCT.test(name) || /^control_?plane/.test(name)), nested }
}

const isInCluster = (groups: readonly KnownGroup[]): boolean => groups.some(({ explicit }) => explicit)

/** Takes the known groups of each host, and returns the roles in the same order. */
export function inferRoles(hosts: readonly (readonly KnownGroup[])[]): InferredRole[] {
  const explicit = new Set(hosts.flatMap((groups) => groups.filter((each) => each.explicit).map(({ kind }) => kind)))
  const hasExplicitWorkers = explicit.has('worker') || explicit.has('node') || explicit.has('cluster')
  // Workers outside the cluster suggest that "master" is theirs. So does a parent group such as "mysql".
  const hasBareWorkers = hosts.some(
    (groups) => !isInCluster(groups) && groups.some(({ kind }) => kind === 'worker' || kind === 'replica'),
  )
  // Salt, Jenkins and databases have masters and agents too, so those names are ignored if a group names Kubernetes.
  const isIgnored = (group: KnownGroup, inCluster: boolean): boolean => {
    if (group.explicit) return false
    if (group.kind === 'worker' || group.kind === 'node') return !inCluster && hasExplicitWorkers
    if (group.kind !== 'control-plane') return false
    return (
      explicit.has(group.kind) ||
      (!inCluster && explicit.has('distro-server')) ||
      (!inCluster && (explicit.has('cluster') || (hasExplicitWorkers && (hasBareWorkers || group.nested))))
    )
  }
  const own = hosts.map((groups) => {
    const inCluster = isInCluster(groups)
    const kinds = new Set(groups.filter((each) => !isIgnored(each, inCluster)).map(({ kind }) => kind))
    if (inCluster) kinds.add('cluster')
    return kinds
  })
  // If a server is also an agent, or there is a "k3s_masters" group, then "servers" just means all the machines.
  if (!own.some((kinds) => kinds.has('control-plane')))
    for (const kinds of own) if (kinds.has('distro-server') && !kinds.has('worker')) kinds.add('control-plane')
  const hasControlPlanes = own.some((kinds) => kinds.has('control-plane'))
  return own.map((kinds): InferredRole => {
    if (kinds.has('control-plane')) return 'control-plane'
    // "nodes" may include the control planes, unless those have a group.
    const works = kinds.has('worker') || (kinds.has('node') && hasControlPlanes)
    // A worker that may be a control plane under another name is not demoted.
    const mayBeControlPlane = !hasControlPlanes && kinds.has('member')
    if (works && !mayBeControlPlane) return 'worker'
    if (works || kinds.has('node')) return 'node'
    return NOT_NODES.find((kind) => kinds.has(kind)) ?? (kinds.has('cluster') ? 'node' : 'unplaced')
  })
}
