import { parseYamlDocument } from '../../lib/bounded-yaml.js'
import { tryOr } from '../../lib/errors.js'
import { at } from '../../lib/kube/json.js'
import type { Reply } from './reply.js'

const MAX_YAML_SIZE = 256 * 1024
const MAX_CACHED = 32
// A fleet's files are mostly the same, and parsing thousands of them is slow. The result depends on the text alone.
const parsed = new Map<string, Yaml>()

export type Mapping = Record<string, unknown>

/** Neither field is set for a file that is too large to judge, or in UTF-16. */
interface Yaml {
  value?: Mapping
  /** Why the kubelet could not read it. */
  fault?: string
}

interface ConfigFile extends Yaml {
  path: string
}

/** A kubelet's flags and configuration. Flags win over drop-ins, and later drop-ins over earlier ones and the file. */
export class KubeletSettings {
  /** The configuration file, or the one that kubeadm would write; then the drop-ins. */
  readonly files: ConfigFile[]
  readonly #flags = new Map<string, string[]>()

  constructor(reply: Reply) {
    const words = (reply.text('arguments') ?? reply.text('own-flag') ?? '').split('\n')
    for (const [index, word] of words.entries()) {
      const [, name, value] = /^--([\w-]+)(?:=(.*))?$/.exec(word) ?? []
      if (!name) continue
      const next = words[index + 1]
      const values = this.#flags.get(name.replaceAll('_', '-')) ?? []
      values.push(value ?? (next === undefined || next.startsWith('-') ? 'true' : next))
      this.#flags.set(name.replaceAll('_', '-'), values)
    }
    const paths = reply.all('config-path')
    const files = reply.all('config').map((text, index) => ({ path: paths[index] ?? '', ...readYaml(text) }))
    this.files = [...files.slice(0, 1), ...files.slice(1).sort(inWalkOrder)]
  }

  flag(name: string): string | undefined {
    return this.#flags.get(name)?.at(-1)
  }

  /** `key` is a path with dots. */
  inFiles(key: string): unknown {
    const values = this.files.map(({ value }) => at(value, ...key.split('.')))
    return values.findLast((value) => value !== undefined) ?? undefined
  }

  text(flag: string, key: string): string | undefined {
    return String(this.flag(flag) ?? this.inFiles(key) ?? '') || undefined
  }

  /** A flag that is given twice adds to its list. */
  list(flag: string, key: string): string[] {
    const values = this.#flags.get(flag)?.flatMap((value) => value.split(',')) ?? this.inFiles(key)
    return Array.isArray(values) ? values.map(String) : []
  }
}

export const isTrue = (value: unknown): boolean => /^(true|t|1)$/i.test(String(value))

export function mapping(value: unknown): Mapping | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? (value as Mapping) : undefined
}

// The kubelet sorts each folder by itself, so "a/z.conf" comes before "a.conf".
function inWalkOrder(a: ConfigFile, b: ConfigFile): number {
  return Buffer.compare(Buffer.from(a.path.replaceAll('/', '\0')), Buffer.from(b.path.replaceAll('/', '\0')))
}

export function readYaml(text: string): Yaml {
  if (text.length > MAX_YAML_SIZE || text.includes('\0')) return {}
  const yaml = parsed.get(text) ?? parseAsKubelet(text)
  if (parsed.size >= MAX_CACHED) parsed.clear()
  parsed.set(text, yaml)
  return yaml
}

function parseAsKubelet(text: string): Yaml {
  const strict = parse(text)
  if (strict.value) return strict
  // Go's parser does not ask that the lines between brackets be indented.
  const joined = text.replace(/:[ \t]+(\[[^[\]]*\]|\{[^{}]*\})/g, (flow) => flow.replace(/(\s#.*)?\r?\n/g, ' '))
  const lenient = parse(joined)
  return lenient.value ? lenient : strict
}

function parse(text: string): Yaml {
  // The kubelet reads YAML 1.1, where "yes" is true, and only a file's first document.
  const document = parseYamlDocument(text, {
    version: '1.1',
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: 'error',
  })
  const error = document.errors.find(({ code }) => code !== 'MULTIPLE_DOCS')
  if (error) return { fault: `is not valid YAML (line ${text.slice(0, error.pos[0]).split('\n').length})` }
  return tryOr({ fault: 'is not valid YAML' }, () => {
    const value = mapping(document.toJS())
    return value ? { value } : { fault: 'holds no settings' }
  })
}
