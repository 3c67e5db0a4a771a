import { join } from 'node:path'
import { parseTarget } from '../../../../core/folder/config/values.js'
import { listed, printable, quoted, shorten } from '../../../../lib/text.js'
import { normalizeName, parseName } from '../../../../lib/x509/names.js'
import { NodeSet } from '../merge.js'
import { at, type Fields, type Inventory } from '../model.js'
import type { Group, Groups, Host } from './groups.js'
import { Login, refuseDirectDial } from './login.js'
import { type InferredRole, knownGroup, standingsOf } from './roles.js'
import { layered, type Scope } from './variables.js'
import { VarsFolder } from './vars-folder.js'

export interface AnsibleOptions {
  dir?: string
  defaults?: Fields
}

interface Member {
  host: Host
  standing: InferredRole
  login: Login
}

const NO_NODES: Partial<Record<InferredRole, string>> = {
  bastion: 'a bastion',
  etcd: 'etcd only',
  support: 'in no Kubernetes group',
}

export function ansibleNodes(groups: Groups, { dir, defaults = {} }: AnsibleOptions): Inventory {
  groups.refuseCycles()
  const notices = new Set(groups.notices)
  const folder = (name: string) => (dir === undefined || groups.complete ? undefined : new VarsFolder(join(dir, name)))
  const [ofGroups, ofHosts] = [folder('group_vars'), folder('host_vars')]
  const known = new Map(
    [...groups.byName.values()].map(({ name, parents }) => [
      name,
      knownGroup(
        name,
        [...parents].map((up) => up.name),
      ),
    ]),
  )
  const hosts = [...groups.hosts.values()].map((host) => ({ host, lineage: groups.lineage(host) }))
  const standings = standingsOf(
    hosts.map(({ host, lineage }) => {
      const own = lineage.map(({ name }) => known.get(name))
      return [...own, host.name === 'bastion' ? knownGroup('bastion') : undefined].filter((each) => each !== undefined)
    }),
  )
  const members = hosts.map(({ host, lineage }, index): Member => {
    const login = new Login(host.name, variablesOf(host, lineage, ofGroups, ofHosts), { dir, defaults, notices })
    return { host, standing: standings[index] ?? 'unplaced', login }
  })

  const namesNodes = (['control-plane', 'worker', 'node'] as const).some((each) => standings.includes(each))
  const bastionOf = sharedBastion(members, defaults)
  const found = new NodeSet()
  const passedOver: Inventory['passedOver'] = []
  for (const member of members) {
    const { name: typed, place } = member.host
    const why =
      namesNodes && member.standing === 'unplaced' ? outsider(member) : whyNoNode(member, members.length === 1)
    if (why) passedOver.push({ name: normalizeName(typed) ?? printable(shorten(typed)), ...why })
    else found.add({ name: at(place, () => parseName(typed, 'host')), place, fields: fieldsOf(member, bastionOf) })
  }

  if (!standings.includes('control-plane') && members.some(({ host }) => host.groups.size > 0))
    notices.add(
      'no group was recognised as the control plane. If one is, make it a child of a group named kube_control_plane',
    )
  if (namesNodes && standings.includes('unplaced'))
    notices.add('hosts in no Kubernetes group were passed over. To import a group, make it a child of kube_node')
  const encrypted = [ofGroups, ofHosts].flatMap((each) => each?.encrypted ?? [])
  if (encrypted.length > 0) notices.add(`encrypted with Ansible Vault, and not read: ${listed(encrypted)}`)
  return { nodes: found.nodes, passedOver, notices: [...notices] }
}

/** Ansible's order: groups in the file, group_vars, the host in the file, host_vars. */
function variablesOf(host: Host, lineage: Group[], ofGroups?: VarsFolder, ofHosts?: VarsFolder): Scope {
  const layers = [
    ...lineage.map(({ variables }) => (variables.size > 0 ? variables : undefined)),
    ...lineage.map(({ name }) => ofGroups?.of(name)),
    ...host.mentions,
    host.variables,
    ofHosts?.of(host.name),
  ]
  return layered(layers.filter((layer) => layer !== undefined).reverse())
}

/** It may still be a node under a name such as "gpu", so one that is recorded is not pruned. */
function outsider({ host }: Member): { reason: string; spared: boolean } {
  const groups = listed(
    [...host.groups].map(({ name }) => printable(shorten(name, 40))),
    3,
  )
  return { reason: groups === '' ? 'in no group' : `in no Kubernetes group: ${groups}`, spared: true }
}

function whyNoNode({ standing, login }: Member, alone: boolean): { reason: string; spared?: boolean } | undefined {
  const reason = NO_NODES[standing]
  if (reason) return { reason }
  const { connection = 'ssh' } = login
  if (connection === 'winrm' || connection === 'psrp') return { reason: 'Windows' }
  if (connection === 'local')
    return !alone && standing === 'unplaced' ? { reason: 'the machine that runs Ansible' } : undefined
  if (/ssh|^smart$|^paramiko$/.test(connection)) return undefined
  return { reason: `reached by ${printable(shorten(connection, 40))}`, spared: true }
}

/** As in Kubespray, the inventory's bastion leads to every other host. */
function sharedBastion(members: readonly Member[], defaults: Fields): (host: Host) => string | undefined {
  const bastions = members.filter(({ standing }) => standing === 'bastion')
  const bastion = bastions.length === 1 ? bastions[0] : bastions.find(({ host }) => host.name === 'bastion')
  if (!bastion) {
    const names = listed(bastions.map(({ host }) => printable(shorten(host.name))))
    return ({ name, place }) => {
      if (names !== '') refuseDirectDial(place, `${quoted(name)} may lie behind any of the bastions ${names}`, defaults)
      return undefined
    }
  }
  const { name, place } = bastion.host
  const { target = at(place, () => parseTarget(name, 'host')), user, port } = bastion.login.address
  return () => (user ? `${user}@` : '') + (target.includes(':') ? `[${target}]` : target) + (port ? `:${port}` : '')
}

function fieldsOf({ host, standing, login }: Member, bastionOf: (host: Host) => string | undefined): Fields {
  const fields: Fields = { ...login.address, extraSans: login.extraSans }
  if (standing === 'control-plane' || standing === 'worker') fields.role = standing
  // Root needs no sudo, and may have none.
  if (fields.user !== 'root') fields.sudo = login.sudo
  if (login.connection === 'local') Object.assign(fields, { via: 'local', user: undefined, port: undefined })
  else {
    const { identity, bastion = bastionOf(host) } = login
    Object.assign(fields, { identity, bastion: bastion ?? undefined })
  }
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined))
}
