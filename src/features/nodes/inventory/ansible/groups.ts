import { quoted } from '../../../../lib/text.js'
import { HostPatterns } from '../hosts.js'
import { refusal, refuseTooManyHosts, type SourceLocation, tooLarge, where } from '../model.js'
import { type Scope, VARIABLE_NAMES, type Variable, type Variables } from './variables.js'

const MAX_GROUPS = 100_000
const MAX_DEPTH = 50
const MAX_STEPS = 5_000_000
const SINGLE_VALUED = new Set<string>([...VARIABLE_NAMES.target, ...VARIABLE_NAMES.port])

export interface Group {
  name: string
  place: SourceLocation
  parents: Set<Group>
  variables: Variables
  /** The length of the longest path up to "all". */
  depth?: number
}

export interface Host {
  name: string
  place: SourceLocation
  groups: Set<Group>
  /** Only the variables that certlet reads. */
  variables: Variables
  /** Every variable from each listing of the host, for templates. */
  scopes: Scope[]
}

/** An Ansible inventory, whatever its syntax. */
export class Groups {
  readonly hosts = new Map<string, Host>()
  readonly byName = new Map<string, Group>()
  readonly notices: string[] = []
  /** Set for the output of ansible-inventory, which already includes host_vars and group_vars. */
  complete = false
  readonly #patterns = new HostPatterns()
  #steps = 0

  group(name: string, place: SourceLocation): Group {
    const group = this.byName.get(name) ?? { name, place, parents: new Set(), variables: new Map() }
    if (this.byName.set(name, group).size > MAX_GROUPS) throw tooLarge(place, 'there are more than 100,000 groups')
    return group
  }

  addHosts(pattern: string, group: Group, variables: readonly Variable[], place: SourceLocation, all?: Scope): void {
    const { hosts, port } = this.#patterns.expand(pattern, place)
    const takesPort = port !== undefined && !variables.some(({ name }) => name === 'ansible_port')
    const settings = takesPort ? [...variables, { name: 'ansible_port', value: port, place }] : variables
    for (const name of hosts) {
      const host: Host = this.hosts.get(name) ?? { name, place, groups: new Set(), variables: new Map(), scopes: [] }
      refuseTooManyHosts(this.hosts.set(name, host).size, place)
      if (group.name !== 'all' && group.name !== 'ungrouped') host.groups.add(group)
      this.#spend(settings.length, place)
      for (const variable of settings) setOnHost(host, variable)
      if (all) host.scopes.push(all)
    }
  }

  /** Every group of a host, in the order in which their variables apply: the last one wins. */
  groupsOf(host: Host): Group[] {
    const found = new Set(host.groups.size > 0 ? host.groups : [this.group('ungrouped', host.place)])
    for (const group of found) {
      this.#spend(group.parents.size + 1, host.place)
      for (const parent of group.parents) found.add(parent)
    }
    found.add(this.group('all', host.place))
    const priority = (group: Group) => Number(group.variables.get('ansible_group_priority')?.value ?? 1)
    return [...found].sort((a, b) => depthOf(a) - depthOf(b) || priority(a) - priority(b) || (a.name < b.name ? -1 : 1))
  }

  refuseCycles(): void {
    for (const group of this.byName.values()) depthOf(group)
  }

  #spend(steps: number, place: SourceLocation): void {
    this.#steps += steps
    if (this.#steps > MAX_STEPS) throw tooLarge(place, 'hosts have more than 5,000,000 groups and settings in all')
  }
}

/**
 * Ansible lets the last line win. But two addresses for one name usually mean a line that was copied and not renamed.
 */
export function setOnHost(host: Host, variable: Variable): void {
  const earlier = host.variables.get(variable.name)
  const asText = ({ value }: Variable) => (typeof value === 'object' ? JSON.stringify(value) : String(value))
  if (earlier && SINGLE_VALUED.has(variable.name) && asText(earlier) !== asText(variable)) {
    const cause = `${quoted(host.name)} has one ${variable.name} here, and another in ${where(earlier.place)}`
    throw refusal(variable.place, cause, 'Keep one of the two, or rename a host.')
  }
  host.variables.set(variable.name, variable)
}

export function refuseDeepGroups(depth: number, place: SourceLocation): void {
  if (depth > MAX_DEPTH) throw tooLarge(place, 'groups are nested more than 50 deep', 'Flatten them.')
}

function depthOf(group: Group, below: readonly Group[] = []): number {
  if (group.depth !== undefined) return group.depth
  if (below.includes(group) || (group.name === 'all' && group.parents.size > 0))
    throw refusal(group.place, `the group ${quoted(group.name)} is its own descendant`, 'Break the cycle of children.')
  refuseDeepGroups(below.length, group.place)
  let depth = group.name === 'all' ? 0 : 1
  for (const parent of group.parents) depth = Math.max(depth, depthOf(parent, [...below, group]) + 1)
  refuseDeepGroups(depth, group.place)
  group.depth = depth
  return depth
}
