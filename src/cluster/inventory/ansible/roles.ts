// What the usual names of groups say of their hosts.

export type Kind = 'control-plane' | 'server' | 'worker' | 'agent' | 'node' | 'cluster' | 'bastion' | 'etcd' | 'support'

const PRODUCT = '(?:kube|k8s|kubernetes|k3s|k0s|rke2?)'
const named = (words: string) => new RegExp(`^(?:${PRODUCT}_?)?(?:${words})s?(?:_(?:node|host|server)s?)?$`)

/** Whole names only: db_master must not earn its hosts the CA key. */
const KINDS: readonly (readonly [Kind, RegExp])[] = [
  ['control-plane', named('control_?plane|master|cp')],
  ['control-plane', new RegExp(`^${PRODUCT}_?(?:server|controller)s?$`)],
  ['server', /^(?:server|controller)s?$/],
  ['worker', named('worker|minion')],
  ['agent', named('agent')],
  ['node', named('node')],
  ['cluster', new RegExp(`^(?:${PRODUCT}(?:_cluster)?|calico_rr)$`)],
  ['bastion', named('bastion|jump(?:_?(?:host|box))?')],
  ['etcd', named('etcd')],
  ['support', named('lb|load_?balancer|haproxy|nfs|proxmox|gfs_cluster')],
]

export function kindOf(group: string): Kind | undefined {
  const name = group.toLowerCase().replaceAll('-', '_')
  return KINDS.find(([, pattern]) => pattern.test(name))?.[0]
}

export type Standing = 'control-plane' | 'worker' | 'node' | 'bastion' | 'etcd' | 'support' | 'unplaced'

/** `own` are the kinds of a host's groups, and `inFile` those of all groups. A plain 'node' has no stated role. */
export function standingOf(own: ReadonlySet<Kind>, inFile: ReadonlySet<Kind>): Standing {
  // Many inventories call all their hosts "servers". Only beside agents or workers does that name a control plane.
  const serversLead =
    inFile.has('server') && !inFile.has('control-plane') && (inFile.has('agent') || inFile.has('worker'))
  const works = own.has('worker') || own.has('agent')
  if (own.has('control-plane') || (serversLead && own.has('server') && !works)) return 'control-plane'
  // Likewise "nodes", which means workers only beside control planes.
  if (works || (own.has('node') && (inFile.has('control-plane') || serversLead))) return 'worker'
  if (own.has('node')) return 'node'
  return (
    (['bastion', 'etcd', 'support'] as const).find((kind) => own.has(kind)) ??
    (own.has('cluster') ? 'node' : 'unplaced')
  )
}
