import { entriesOf, isMapping } from '../data.js'
import { refusal, type SourceLocation } from '../model.js'

/** If a host has two variables for one setting, the earlier one here wins, as in Ansible's ssh connection. */
export const VARIABLE_NAMES = {
  target: ['ansible_ssh_host', 'ansible_host'],
  user: ['ansible_ssh_user', 'ansible_user'],
  port: ['ansible_ssh_port', 'ansible_port'],
  identity: ['ansible_ssh_private_key_file', 'ansible_private_key_file'],
  sudo: ['ansible_become', 'ansible_sudo'],
  connection: ['ansible_connection'],
  sshArguments: ['ansible_ssh_common_args', 'ansible_ssh_extra_args', 'ansible_ssh_args'],
  extraSans: ['ip', 'access_ip', 'ip6', 'access_ip6'],
} as const

/** Any other variable is read only if one of these names it in a template. */
const WANTED = new Set<string>(Object.values(VARIABLE_NAMES).flat())

export interface Variable {
  name: string
  value: unknown
  place: SourceLocation
  /** Whether it is a number that Ansible prints differently from how it was typed: 010 as 8, or 1.10 as 1.1. */
  reformatted?: boolean
}
export type Variables = Map<string, Variable>

/** A place where variables are set. */
export interface Scope {
  get(name: string): Variable | undefined
}

export function isWanted(name: string): boolean {
  return WANTED.has(name)
}

/** The first scope that sets a variable wins. */
export function layered(scopes: readonly Scope[]): Scope {
  return {
    get(name) {
      for (const scope of scopes) {
        const variable = scope.get(name)
        if (variable) return variable
      }
      return undefined
    },
  }
}

/** Such numbers in YAML 1.1, which Ansible reads. */
const REFORMATTED = /^(?:0[0-7]+|0[xb][\da-f]+|\d+\.\d+0|0\d+\.\d+|\d+\.|\d+_[\d_]*|\d+(?::[0-5]?\d)+)$/i

/** The variables of a YAML or JSON mapping whose names are `chosen`. */
export function variablesIn(
  mapping: unknown,
  { file, line }: SourceLocation,
  chosen = (_name: string) => true,
): Variable[] {
  if (mapping === null || mapping === undefined || mapping === '') return []
  if (!isMapping(mapping))
    throw refusal({ file, line }, 'variables are not a mapping', 'Write each as "name: value", on a line of its own.')
  return entriesOf(mapping)
    .filter(([name]) => chosen(name))
    .map(([name, value, ownLine, unquoted]) => ({
      name,
      value,
      place: { file, line: ownLine ?? line },
      reformatted: unquoted === true && REFORMATTED.test(String(value)),
    }))
}

/** Copies nothing: the output of ansible-inventory repeats hundreds of variables for each host. */
export function scopeOf(mapping: unknown, place: SourceLocation): Scope | undefined {
  if (!isMapping(mapping)) return undefined
  return {
    get: (name) =>
      Object.hasOwn(mapping, name) ? variablesIn(mapping, place, (each) => each === name).at(-1) : undefined,
  }
}
