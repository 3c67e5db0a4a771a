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

const LIMIT = 'ansible-inventory -i FILE --list --limit GROUP | certlet node import -'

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
  const guessed: string[] = []
  const members = [...groups.hosts.values()].map((host): Member => {
    const lineage = groups.lineage(host)
    const own = new Set(lineage.flatMap(({ name }) => kinds.get(name) ?? []))
    if (host.name === 'bastion') own.add('bastion')
    const standing = standingOf(own, inFile)
    if (standing === 'control-plane' && !own.has('control-plane')) guessed.push(printable(shorten(host.name)))
    const login = new Login(host.name, variablesOf(host, lineage, ofGroups, ofHosts), { dir, defaults, notices })
    return { host, standing, login }
  })

  const standings = new Set(members.map(({ standing }) => standing))
  const namesNodes = standings.has('control-plane') || standings.has('worker') || standings.has('node')
  const bastion = sharedBastion(members, notices)
  const found = new NodeSet()
  const passedOver: Inventory['passedOver'] = []
  const unplaced: string[] = []
  for (const member of members) {
    const { name: typed, place } = member.host
    const why = whyNoNode(member, members.length === 1)
    if (why) {
      passedOver.push({ name: normalizeName(typed) ?? printable(shorten(typed)), ...why })
      continue
    }
    const name = at(place, () => parseName(typed, 'host'))
    if (namesNodes && member.standing === 'unplaced') unplaced.push(name)
    found.add({ name, place, fields: fieldsOf(member, bastion) })
  }

  if (guessed.length > 0)
    notices.add(
      `a group of "servers" or "controllers" was guessed to be the control plane: ${listed(guessed)}. If that is wrong, rename the group and import again`,
    )
  if (!standings.has('control-plane') && members.some(({ host }) => host.groups.size > 0))
    notices.add(
      'no group was recognised as the control plane. If one is, make it a child of a group named control_plane',
    )
  if (unplaced.length > 0)
    notices.add(`in no group that names a role, and taken for nodes: ${listed(unplaced)}. To leave hosts out: ${LIMIT}`)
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
