import { isAlias, isMap, isNode, isScalar, isSeq, LineCounter } from 'yaml'
import { AS_TYPED, startOf } from '../../../core/folder/config/yaml-source.js'
import { composeYaml, unquotedCause, YamlLimitError } from '../../../lib/bounded-yaml.js'
import { ENCRYPTED, type Entry, entriesOf, isMapping, mappingOf } from './data.js'
import { refusal, type SourceLocation, tooLarge } from './model.js'

// The parser uses hundreds of bytes for each token, so YAML has lower limits than the other formats.
export const MAX_YAML_LENGTH = 8 * 1024 * 1024
const MAX_TOKENS = 2_000_000
const MAX_VALUES = 3_000_000
const AS_JSON = 'Give it as JSON: ansible-inventory -i FILE --list | certlet node import -'

/**
 * The documents as plain data, in which every scalar but null is text. `lineOf` maps an excerpt's lines to the file's.
 */
export function parseYaml(text: string, file: string, lineOf = (line: number) => line): unknown[] {
  if (text.length > MAX_YAML_LENGTH) throw tooLarge({ file }, 'the YAML exceeds the limit of 8 MiB', AS_JSON)
  const counter = new LineCounter()
  const locationOf = (offset: number): SourceLocation => ({ file, line: lineOf(counter.linePos(offset).line) })
  const convert = converter(locationOf)
  try {
    return composeYaml(text, { ...AS_TYPED, lineCounter: counter }, MAX_TOKENS).map(({ errors: [error], contents }) => {
      if (!error) return convert(contents)
      const hint = 'Indent with spaces, line up the keys of an entry, and put values with ": " or "{{" in quotes.'
      throw refusal(locationOf(error.pos[0]), unquotedCause(error), hint)
    })
  } catch (error) {
    if (!(error instanceof YamlLimitError)) throw error
    throw tooLarge(locationOf(error.pos[0]), error.message, error.limit === 'depth' ? 'Remove the nesting.' : AS_JSON)
  }
}

const isPlain = (node: unknown): boolean => isScalar(node) && node.type === 'PLAIN'

function converter(locationOf: (offset: number) => SourceLocation): (node: unknown) => unknown {
  const anchors = new Map<string, { value: unknown; size: number }>()
  let count = 0

  return function convert(node: unknown): unknown {
    if (!isNode(node)) return null
    const before = count++
    if (isAlias(node)) {
      const anchor = anchors.get(node.source)
      const place = locationOf(startOf(node))
      if (!anchor) throw refusal(place, 'an alias refers to no anchor', 'Put a value that begins with "*" in quotes.')
      count += anchor.size
      if (count > MAX_VALUES) throw tooLarge(place, 'aliases expand to more than 3,000,000 values', 'Write them out.')
      return anchor.value
    }
    let value: unknown = null
    if (node.tag === '!vault') value = ENCRYPTED
    else if (isSeq(node)) value = node.items.map(convert)
    else if (isMap(node)) {
      const entry = (key: unknown, item: unknown): Entry => {
        const name = convert(key)
        // An unquoted {{ template }} is, to YAML, a mapping whose key is a mapping.
        return [typeof name === 'string' ? name : '{{', convert(item), locationOf(startOf(key)).line, isPlain(item)]
      }
      value = mappingOf(withMerges(node.items.map((pair) => entry(pair.key, pair.value))))
    } else if (isScalar(node) && !(isPlain(node) && /^(?:~|null|Null|NULL|)$/.test(node.source ?? ''))) {
      value = node.source
    }
    if (node.anchor) anchors.set(node.anchor, { value, size: count - before })
    return value
  }
}

function withMerges(entries: Entry[]): Entry[] {
  const own = entries.filter(([key]) => key !== '<<')
  if (own.length === entries.length) return entries
  const keys = new Set(own.map(([key]) => key))
  const sources = entries.flatMap(([key, value]) => (key === '<<' ? [value].flat().filter(isMapping) : []))
  const merged = sources.flatMap(entriesOf).filter(([key]) => !keys.has(key) && keys.add(key))
  return [...merged, ...own]
}
