// Ansible's YAML inventory, and the JSON of "ansible-inventory --list", which has lists where the other has mappings.

import { refusal, type SourceLocation, where } from '../model.js'
import { type Entry, entriesOf, isMapping } from '../yaml.js'
import { type Group, Groups, refuseDeepGroups, setOnHost } from './groups.js'
import { isWanted, scopeOf, variablesIn } from './variables.js'

const SHAPE = 'A group holds "hosts", "children" and "vars". For other formats, see certlet node import --help.'

export function parseTree(documents: readonly unknown[], file: string): Groups {
  const groups = new Groups()
  for (const document of documents) {
    if (document === null) continue
    if (!isMapping(document)) throw refusal({ file }, 'it is not a mapping of groups', SHAPE)
    if (typeof document.plugin === 'string') {
      const hint = 'Run: ansible-inventory -i FILE --list | certlet node import -'
      throw refusal({ file }, 'it sets up an inventory plugin, which certlet does not run', hint)
    }
    for (const [name, body, line] of entriesOf(document))
      if (name !== '_meta') readGroup(groups, groups.group(name, { file, line }), body, { file, line }, 0)
    if (isMapping(document._meta)) readMeta(groups, document._meta.hostvars, file)
  }
  return groups
}

function readGroup(groups: Groups, group: Group, body: unknown, place: SourceLocation, depth: number): void {
  refuseDeepGroups(depth, place)
  if (body === null) return
  // A dynamic inventory may give a group as the list of its hosts.
  const sections = Array.isArray(body) ? { hosts: body } : body
  if (!isMapping(sections)) throw refusal(place, 'expected a group, and found a single value', SHAPE)
  const within = (line: number | undefined): SourceLocation => ({ file: place.file, line: line ?? place.line })
  for (const [key, value, line] of entriesOf(sections)) {
    if (key === 'vars') {
      for (const variable of variablesIn(value, within(line))) group.variables.set(variable.name, variable)
    } else if (key === 'hosts') {
      for (const [pattern, own, ownLine = line] of membersOf(value, within(line))) {
        const hostPlace = within(ownLine)
        groups.addHosts(pattern, group, variablesIn(own, hostPlace, isWanted), hostPlace, scopeOf(own, hostPlace))
      }
    } else if (key === 'children') {
      for (const [name, inner, ownLine = line] of membersOf(value, within(line))) {
        const child = groups.group(name, within(ownLine))
        child.parents.add(group)
        readGroup(groups, child, inner, within(ownLine), depth + 1)
      }
    } else if (groups.notices.length < 10) {
      groups.notices.push(`${where(within(line))}: a key that is not hosts, children or vars was not read`)
    }
  }
}

function membersOf(value: unknown, place: SourceLocation): Entry[] {
  if (isMapping(value)) return entriesOf(value)
  return [value ?? []].flat().map((name) => {
    if (typeof name === 'string') return [name, null, undefined]
    throw refusal(place, 'a member of a group is not a name', 'Write each as "name:", without a dash before it.')
  })
}

function readMeta(groups: Groups, hostvars: unknown, file: string): void {
  groups.complete = true
  for (const [name, variables, line] of isMapping(hostvars) ? entriesOf(hostvars) : []) {
    const host = groups.hosts.get(name)
    if (!host) continue
    for (const variable of variablesIn(variables, { file, line }, isWanted)) setOnHost(host, variable)
    const all = scopeOf(variables, { file, line })
    if (all) host.scopes.push(all)
  }
}
