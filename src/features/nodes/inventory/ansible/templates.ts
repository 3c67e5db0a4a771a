// The part of Jinja that needs no Ansible: {{ name }}, for a variable with one plain value.
import { isIP } from 'node:net'
import { resolve } from 'node:path'
import { quoted } from '../../../../lib/text.js'
import { refusal } from '../model.js'
import { ENCRYPTED, isMapping } from '../yaml.js'
import type { Scope, Variable } from './variables.js'

const MAX_LENGTH = 4096
const MAX_REFERENCES = 50
/** A template's result is recorded in certlet.yaml or quoted in errors, so it must not use these variables. */
const SECRET = /(?:^|_)(?:pass|passwd|password|passphrase|pwd|secret|token)$/i

/** A value that only Ansible can evaluate. `cause` never names a variable, as the braces may hold a password. */
export class Unresolved {
  constructor(
    readonly cause: string,
    readonly remedy = 'Write the value out',
  ) {}
}

const template = (why: string, remedy?: string) => new Unresolved(`is an unresolved {{ template }}: ${why}`, remedy)
const NOT_PLAIN = template('it needs more than plain variables')

/** A variable as text; undefined if it is empty. `dir` is the inventory's folder. */
export function textOf(variable: Variable, host: string, scope: Scope, dir?: string): string | Unresolved | undefined {
  let references = 0

  const lookUp = (name: string): string | Unresolved => {
    if (name === 'inventory_hostname') return host
    if (name === 'inventory_hostname_short') return isIP(host) ? host : host.replace(/\..*/, '')
    if (name === 'inventory_dir' && dir !== undefined) return resolve(dir)
    if (++references > MAX_REFERENCES) return template('it refers to itself, or to more than 50 variables')
    if (SECRET.test(name)) return template('it names a variable that may hold a secret')
    const other = scope.get(name)
    if (!other && name === 'ansible_host') return host
    if (!other || other.value === null)
      return template('it names a variable that is not set', 'Set that in the inventory, group_vars or host_vars')
    if (other.reformatted)
      return template('it names a number that Ansible would write differently', 'Put that in quotes')
    return render(unwrapped(other.value))
  }

  const render = (value: unknown): string | Unresolved => {
    if (value === ENCRYPTED) return new Unresolved('is encrypted with Ansible Vault')
    if (typeof value === 'object' || String(value).length > MAX_LENGTH) return NOT_PLAIN
    const parts = String(value)
      .split(/\{\{\s*([a-z_]\w*)\s*\}\}/i)
      .map((part, index) => (index % 2 ? lookUp(part) : /\{[{%#]/.test(part) ? NOT_PLAIN : part))
    return parts.find((part) => part instanceof Unresolved) ?? parts.join('')
  }

  const value = unwrapped(variable.value)
  if (value === null) return undefined
  if (isMapping(value) && '{{' in value) return template('it is not in quotes', 'Put the value in quotes')
  if (typeof value === 'object' || String(value).length > MAX_LENGTH)
    throw refusal(variable.place, `${variable.name} of ${quoted(host)} is not one short value`, 'Give it one value.')
  const text = render(value)
  return text instanceof Unresolved ? text : text.trim() || undefined
}

/** ansible-inventory prints a tagged value as a mapping. */
function unwrapped(value: unknown): unknown {
  if (!isMapping(value)) return value
  return '__ansible_vault' in value ? ENCRYPTED : (value.__ansible_unsafe ?? value)
}
