import { readdirSync, readFileSync, statSync } from 'node:fs'
import { extname, join } from 'node:path'
import { InputError, messageOf } from '../../../../lib/errors.js'
import { decodeText, printable } from '../../../../lib/text.js'
import { refusal, tooLarge } from '../model.js'
import { MAX_YAML_LENGTH, parseYaml } from '../yaml.js'
import { layered, type Scope, type Variables, variablesIn } from './variables.js'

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
