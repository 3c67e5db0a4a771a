import { readdirSync, readFileSync, statSync } from 'node:fs'
import { extname, join } from 'node:path'
import { InputError, messageOf } from '../../../../lib/errors.js'
import { decodeText, printable } from '../../../../lib/text.js'
import { refusal, type SourceLocation, tooLarge } from '../model.js'
import { entriesOf, isMapping, MAX_YAML_LENGTH, parseYaml } from '../yaml.js'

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
export const isWanted = (name: string): boolean => WANTED.has(name)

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
export function variablesIn(mapping: unknown, place: SourceLocation, chosen = (_name: string) => true): Variable[] {
  if (mapping === null || mapping === undefined || mapping === '') return []
  if (!isMapping(mapping))
    throw refusal(place, 'variables are not a mapping', 'Write each as "name: value", on a line of its own.')
  return entriesOf(mapping)
    .filter(([name]) => chosen(name))
    .map(([name, value, line = place.line, unquoted]) => ({
      name,
      value,
      place: { file: place.file, line },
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

const EXTENSIONS = ['', '.yml', '.yaml', '.json']
const MAX_DEPTH = 8

/** A host_vars or group_vars folder. */
export class VarsFolder {
  /** The files that are encrypted with Ansible Vault. */
  readonly encrypted: string[] = []
  readonly #names: Set<string>
  readonly #read = new Map<string, Scope>()

  constructor(private readonly dir: string) {
    const list = () => (statSync(dir, { throwIfNoEntry: false })?.isDirectory() ? readdirSync(dir) : [])
    this.#names = new Set(reading(dir, list))
  }

  /** Reads the first of NAME, NAME.yml, NAME.yaml and NAME.json. Only listed files are tried, so no name escapes. */
  of(name: string): Scope | undefined {
    const entry = EXTENSIONS.map((extension) => name + extension).find((each) => this.#names.has(each))
    if (entry === undefined) return undefined
    const scope = this.#read.get(entry) ?? layered(this.#load(join(this.dir, entry), 0).reverse())
    this.#read.set(entry, scope)
    return scope
  }

  #load(path: string, depth: number): Scope[] {
    const file = printable(path)
    return reading(path, () => {
      const stats = statSync(path)
      if (stats.isDirectory()) {
        if (depth > 0 && extname(path) !== '') return []
        if (depth > MAX_DEPTH) throw tooLarge({ file }, 'folders are nested too deeply', 'Look for a looping link.')
        return readdirSync(path)
          .filter((name) => !/^\.|~$/.test(name) && EXTENSIONS.includes(extname(name)))
          .sort()
          .flatMap((name) => this.#load(join(path, name), depth + 1))
      }
      if (!stats.isFile()) return []
      if (stats.size > MAX_YAML_LENGTH) throw tooLarge({ file }, 'it exceeds the limit of 8 MiB', 'Split it.')
      const text = decodeText(readFileSync(path))
      if (text.startsWith('$ANSIBLE_VAULT;')) this.encrypted.push(file)
      return [fileScope(text, file)]
    })
  }
}

/** Parses the file only when asked for a name that it mentions. Most of these files hold nothing that certlet reads. */
function fileScope(text: string, file: string): Scope {
  const absent = new Set<string>()
  let variables: Variables | undefined
  return {
    get(name) {
      if (!variables && !absent.has(name) && new RegExp(`\\b${name}["']?\\s*:`).test(text)) {
        const all = parseYaml(text, file).flatMap((document) => variablesIn(document, { file }))
        variables = new Map(all.map((each) => [each.name, each]))
      }
      if (!variables) absent.add(name)
      return variables?.get(name)
    },
  }
}

function reading<T>(path: string, read: () => T): T {
  try {
    return read()
  } catch (error) {
    if (error instanceof InputError) throw error
    throw refusal({ file: printable(path) }, printable(messageOf(error)), 'Correct that, or move it away.')
  }
}
