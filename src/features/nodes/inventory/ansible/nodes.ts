import { join } from 'node:path'
import { parseTarget } from '../../../../core/folder/config/values.js'
import { namesOf, withoutUndefined } from '../../../../lib/collections.js'
import { listed, printable, quoted, shorten } from '../../../../lib/text.js'
import { normalizeName, parseName } from '../../../../lib/x509/names.js'
import { atPlace, type Fields, type Inventory, NodeSet, type ReadOptions } from '../model.js'
import type { Group, Groups, Host } from './groups.js'
import { Login, refuseDirectDial } from './login.js'
import { type InferredRole, inferRoles, knownGroup } from './roles.js'
import { layered, type Scope, VarsFolder } from './variables.js'

interface InventoryHost {
  host: Host
  role: InferredRole
  login: Login
}

type WhyNot = Omit<Inventory['passedOver'][number], 'name'>

const NOT_NODE_REASONS: Partial<Record<InferredRole, string>> = {
  bastion: 'a bastion',
  etcd: 'etcd only',
  support: 'in no Kubernetes group',
}

export function ansibleNodes(groups: Groups, { dir, defaults = {} }: ReadOptions): Inventory {
  groups.refuseCycles()
  const notices = new Set(groups.notices)
  const folder = (name: string) => (dir === undefined || groups.complete ? undefined : new VarsFolder(join(dir, name)))
  const [groupVars, hostVars] = [folder('group_vars'), folder('host_vars')]
  const known = new Map(
    [...groups.byName].map(([name, { parents }]) => [name, knownGroup(name, namesOf([...parents]))]),
  )
  const hosts = [...groups.hosts.values()].map((host) => ({ host, ancestors: groups.groupsOf(host) }))
  const roles = inferRoles(
    hosts.map(({ host, ancestors }) => {
      const own = ancestors.map(({ name }) => known.get(name))
      return [...own, host.name === 'bastion' ? knownGroup('bastion') : undefined].filter((each) => each !== undefined)
    }),
  )
  const entries = hosts.map(({ host, ancestors }, index): InventoryHost => {
    const login = new Login(host.name, variablesOf(host, ancestors, groupVars, hostVars), { dir, defaults }, notices)
    return { host, role: roles[index] ?? 'unplaced', login }
  })

  const namesNodes = (['control-plane', 'worker', 'node'] as const).some((each) => roles.includes(each))
  const bastionOf = sharedBastion(entries, defaults)
  const found = new NodeSet()
  const passedOver: Inventory['passedOver'] = []
  for (const entry of entries) {
    const { name: typed, place } = entry.host
    const why = namesNodes && entry.role === 'unplaced' ? outsideCluster(entry) : whyNotANode(entry, entries.length)
    if (why) passedOver.push({ name: normalizeName(typed) ?? printable(shorten(typed)), ...why })
    else found.add({ name: atPlace(place, () => parseName(typed, 'host')), place, fields: fieldsOf(entry, bastionOf) })
  }

  if (!roles.includes('control-plane') && entries.some(({ host }) => host.groups.size > 0))
    notices.add(
      'no group was recognised as the control plane. If one is, make it a child of a group named kube_control_plane',
    )
  if (namesNodes && roles.includes('unplaced'))
    notices.add('hosts in no Kubernetes group were skipped. To import a group, make it a child of kube_node')
  const encrypted = [groupVars, hostVars].flatMap((each) => each?.encrypted ?? [])
  if (encrypted.length > 0) notices.add(`encrypted with Ansible Vault, and not read: ${listed(encrypted)}`)
  return found.inventory({ passedOver, notices: [...notices] })
}

/** Ansible's order: groups in the file, group_vars, the host in the file, host_vars. */
function variablesOf(host: Host, ancestors: Group[], groupVars?: VarsFolder, hostVars?: VarsFolder): Scope {
  const layers = [
    ...ancestors.map(({ variables }) => (variables.size > 0 ? variables : undefined)),
    ...ancestors.map(({ name }) => groupVars?.of(name)),
    ...host.scopes,
    host.variables,
    hostVars?.of(host.name),
  ]
  return layered(layers.filter((layer) => layer !== undefined).reverse())
}

/** It may still be a node, in a group such as "gpu", so it is not pruned if it is recorded. */
function outsideCluster({ host }: InventoryHost): WhyNot {
  const names = [...host.groups].map(({ name }) => printable(shorten(name, 40)))
  return { reason: names.length === 0 ? 'in no group' : `in no Kubernetes group: ${listed(names, 3)}`, mayBeNode: true }
}

function whyNotANode({ role, login }: InventoryHost, hostCount: number): WhyNot | undefined {
  const reason = NOT_NODE_REASONS[role]
  if (reason) return { reason }
  const { connection = 'ssh' } = login
  if (connection === 'winrm' || connection === 'psrp') return { reason: 'Windows' }
  if (connection === 'local')
    return hostCount > 1 && role === 'unplaced' ? { reason: 'the machine that runs Ansible' } : undefined
  if (/ssh|^smart$|^paramiko$/.test(connection)) return undefined
  return { reason: `reached by ${printable(shorten(connection, 40))}`, mayBeNode: true }
}

/** As in Kubespray, every other host is reached through the inventory's bastion. */
function sharedBastion(entries: readonly InventoryHost[], defaults: Fields): (host: Host) => string | undefined {
  const bastions = entries.filter(({ role }) => role === 'bastion')
  const bastion = bastions.length === 1 ? bastions[0] : bastions.find(({ host }) => host.name === 'bastion')
  if (!bastion) {
    const names = listed(bastions.map(({ host }) => printable(shorten(host.name))))
    return ({ name, place }) => {
      if (names !== '') refuseDirectDial(place, `${quoted(name)} may lie behind any of the bastions ${names}`, defaults)
      return undefined
    }
  }
  const { name, place } = bastion.host
  const { target = atPlace(place, () => parseTarget(name, 'host')), user, port } = bastion.login.address
  return () => (user ? `${user}@` : '') + (target.includes(':') ? `[${target}]` : target) + (port ? `:${port}` : '')
}

function fieldsOf({ host, role, login }: InventoryHost, bastionOf: (host: Host) => string | undefined): Fields {
  const fields: Fields = { ...login.address, extraSans: login.extraSans }
  if (role === 'control-plane' || role === 'worker') fields.role = role
  // Root needs no sudo, and may have none.
  if (fields.user !== 'root') fields.sudo = login.sudo
  if (login.connection === 'local')
    return withoutUndefined({ ...fields, via: 'local', user: undefined, port: undefined })
  const { identity, bastion = bastionOf(host) } = login
  return withoutUndefined({ ...fields, identity, bastion: bastion ?? undefined })
}
