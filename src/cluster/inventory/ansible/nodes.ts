import { join } from 'node:path'
import { listed, printable, shorten } from '../../../text.js'
import { normalizeName, parseName } from '../../../x509/names.js'
import { parseTarget } from '../../values.js'
import { NodeSet } from '../merge.js'
import { at, type Fields, type Inventory } from '../model.js'
import type { Group, Groups, Host } from './groups.js'
import { Login } from './login.js'
import { kindOf, type Standing, standingOf } from './roles.js'
import type { Variables } from './variables.js'
import { VarsFolder } from './vars-folder.js'

export interface AnsibleOptions {
  dir?: string
  defaults?: Fields
}

interface Member {
  host: Host
  standing: Standing
  login: Login
}

const NO_NODES: Partial<Record<Standing, string>> = {
  bastion: 'a bastion',
  etcd: 'etcd only',
  support: 'in no Kubernetes group',
}

export function ansibleNodes(groups: Groups, { dir, defaults = {} }: AnsibleOptions): Inventory {
  groups.refuseCycles()
  const notices = new Set(groups.notices)
  const folder = (name: string) => (dir === undefined || groups.complete ? undefined : new VarsFolder(join(dir, name)))
  const [ofGroups, ofHosts] = [folder('group_vars'), folder('host_vars')]
  const kinds = new Map([...groups.byName.keys()].map((name) => [name, kindOf(name)]))
  const inFile = new Set([...kinds.values()].flatMap((kind) => kind ?? []))
  const members = [...groups.hosts.values()].map((host): Member => {
    const lineage = groups.lineage(host)
    const own = new Set(lineage.flatMap(({ name }) => kinds.get(name) ?? []))
    if (host.name === 'bastion') own.add('bastion')
    const login = new Login(host.name, variablesOf(host, lineage, ofGroups, ofHosts), { dir, defaults, notices })
    return { host, standing: standingOf(own, inFile), login }
  })

  const hasRoles = members.some(({ standing }) => standing === 'control-plane' || standing === 'worker')
  const bastion = sharedBastion(members, notices)
  const found = new NodeSet()
  const passedOver: Inventory['passedOver'] = []
  const unplaced: string[] = []
  for (const member of members) {
    const { name: typed, place } = member.host
    const reason = whyNoNode(member, hasRoles)
    if (reason !== undefined) {
      passedOver.push({ name: normalizeName(typed) ?? printable(shorten(typed)), reason })
      continue
    }
    const name = at(place, () => parseName(typed, 'host'))
    if (hasRoles && member.standing === 'unplaced') unplaced.push(name)
    found.add({ name, place, fields: fieldsOf(member, bastion) })
  }

  if (unplaced.length > 0) notices.add(`in no group that names a role, and taken for nodes: ${listed(unplaced)}`)
  const encrypted = [ofGroups, ofHosts].flatMap((each) => each?.encrypted ?? [])
  if (encrypted.length > 0) notices.add(`encrypted with Ansible Vault, and not read: ${listed(encrypted)}`)
  return { nodes: found.nodes, passedOver, notices: [...notices] }
}

/** Ansible's order: groups in the file, group_vars, the host in the file, host_vars. */
function variablesOf(host: Host, lineage: Group[], ofGroups?: VarsFolder, ofHosts?: VarsFolder): Variables {
  const layers = [
    ...lineage.map(({ variables }) => variables.values()),
    ...lineage.map(({ name }) => ofGroups?.of(name) ?? []),
    host.variables.values(),
    ofHosts?.of(host.name) ?? [],
  ]
  const variables: Variables = new Map()
  for (const layer of layers) for (const variable of layer) variables.set(variable.name, variable)
  return variables
}

function whyNoNode({ standing, login }: Member, hasRoles: boolean): string | undefined {
  if (NO_NODES[standing]) return NO_NODES[standing]
  const { connection = 'ssh' } = login
  if (connection === 'winrm' || connection === 'psrp') return 'Windows'
  if (connection === 'local') return hasRoles && standing === 'unplaced' ? 'the machine that runs Ansible' : undefined
  return /ssh|^smart$|^paramiko$/.test(connection) ? undefined : `reached by ${printable(shorten(connection, 40))}`
}

/** As in Kubespray, the inventory's bastion leads to every other host. */
function sharedBastion(members: readonly Member[], notices: Set<string>): string | undefined {
  const bastions = members.filter(({ standing }) => standing === 'bastion')
  const bastion = bastions.length === 1 ? bastions[0] : bastions.find(({ host }) => host.name === 'bastion')
  if (!bastion) {
    if (bastions.length > 0) notices.add('there are several bastions, so none is used; name one with --bastion')
    return undefined
  }
  const { name, place } = bastion.host
  const { target = at(place, () => parseTarget(name, 'host')), user, port } = bastion.login.address
  return (user ? `${user}@` : '') + (target.includes(':') ? `[${target}]` : target) + (port ? `:${port}` : '')
}

function fieldsOf({ standing, login }: Member, shared: string | undefined): Fields {
  const fields: Fields = { ...login.address, extraSans: login.extraSans }
  if (standing === 'control-plane' || standing === 'worker') fields.role = standing
  // Root needs no sudo, and may have none.
  if (fields.user !== 'root') fields.sudo = login.sudo
  if (login.connection === 'local') Object.assign(fields, { via: 'local', user: undefined, port: undefined })
  else {
    const { identity, bastion = shared } = login
    Object.assign(fields, { identity, bastion: bastion ?? undefined })
  }
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined))
}
