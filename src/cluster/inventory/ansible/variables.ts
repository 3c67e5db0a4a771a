import { isIP } from 'node:net'
import { quoted } from '../../../text.js'
import { ENCRYPTED, entriesOf, isMapping } from '../data.js'
import { type Place, refusal } from '../model.js'

/** Where a host has two spellings of one setting, the earlier here wins, as in Ansible's ssh connection. */
export const SPELLINGS = {
  target: ['ansible_ssh_host', 'ansible_host'],
  user: ['ansible_ssh_user', 'ansible_user'],
  port: ['ansible_ssh_port', 'ansible_port'],
  identity: ['ansible_ssh_private_key_file', 'ansible_private_key_file'],
  sudo: ['ansible_become', 'ansible_sudo'],
  connection: ['ansible_connection'],
  sshArguments: ['ansible_ssh_common_args', 'ansible_ssh_extra_args', 'ansible_ssh_args'],
  extraSans: ['ip', 'access_ip', 'ip6', 'access_ip6'],
} as const

/** Every other variable is dropped as it is read, so that none can be copied or shown. */
const WANTED = new Set<string>([...Object.values(SPELLINGS).flat(), 'ansible_group_priority'])

export interface Variable {
  name: string
  value: unknown
  place: Place
}
export type Variables = Map<string, Variable>

export function isWanted(name: string): boolean {
  return WANTED.has(name)
}

/** The wanted variables of a YAML or JSON mapping. */
export function variablesIn(mapping: unknown, { file, line }: Place): Variable[] {
  if (mapping === null || mapping === undefined || mapping === '') return []
  if (!isMapping(mapping))
    throw refusal({ file, line }, 'variables are not a mapping', 'Write each as "name: value", on a line of its own.')
  return entriesOf(mapping)
    .filter(([name]) => isWanted(name))
    .map(([name, value, own]) => ({ name, value, place: { file, line: own ?? line } }))
}

/** A value that only Ansible can work out. */
export class Unresolved {
  constructor(readonly cause: string) {}
}

/** A variable as text; undefined if it is empty. Templates may name the host, or another wanted variable. */
export function textOf(variable: Variable, host: string, all: Variables, depth = 0): string | Unresolved | undefined {
  const template = new Unresolved('is an unresolved {{ template }}')
  let { value } = variable
  if (isMapping(value)) {
    if ('{{' in value) return template
    value = '__ansible_vault' in value ? ENCRYPTED : (value.__ansible_unsafe ?? value)
  }
  if (value === ENCRYPTED) return new Unresolved('is encrypted with Ansible Vault')
  if (value === null) return undefined
  if (typeof value === 'object' || String(value).length > 4096)
    throw refusal(variable.place, `${variable.name} of ${quoted(host)} is not one short value`, 'Give it one value.')
  let references = 0
  const text = String(value).replace(/\{\{\s*(\w+)\s*\}\}/g, (whole, name: string) => {
    if (name === 'inventory_hostname') return host
    if (name === 'inventory_hostname_short') return isIP(host) ? host : host.replace(/\..*/, '')
    const other = depth < 2 && ++references <= 4 ? all.get(name) : undefined
    const resolved = other && textOf(other, host, all, depth + 1)
    return typeof resolved === 'string' ? resolved : whole
  })
  return /\{[{%]/.test(text) ? template : text.trim() || undefined
}
