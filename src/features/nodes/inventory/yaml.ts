import { isAlias, isMap, isNode, isScalar, isSeq, LineCounter } from 'yaml'
import { AS_TYPED, startOf } from '../../../core/folder/config/yaml-source.js'
import { composeYaml, unquotedCause, YamlLimitError } from '../../../lib/bounded-yaml.js'
import { refusal, type SourceLocation, tooLarge } from './model.js'
import { linesOf } from './source.js'

/** Plain data from YAML or JSON, with the line of each key. */
type Mapping = Record<string, unknown> & { [ENTRIES]?: Entry[] }
export type Entry = [key: string, value: unknown, line: number | undefined, unquoted?: boolean]
export type OnObject = (object: unknown, place: SourceLocation) => void

/** Stands for a value that Ansible Vault encrypted. */
export const ENCRYPTED = Symbol('encrypted')

const ENTRIES = Symbol('entries')

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

/** In the file's order, if that is known. A key that the file repeats comes twice. */
export function entriesOf(mapping: Mapping): Entry[] {
  return mapping[ENTRIES] ?? Object.entries(mapping).map(([key, value]) => [key, value, undefined])
}

// The parser uses hundreds of bytes for each token, so YAML has lower limits than the other formats.
export const MAX_YAML_LENGTH = 8 * 1024 * 1024
const MAX_TOKENS = 2_000_000
const MAX_VALUES = 3_000_000
const AS_JSON = 'Give it as JSON: ansible-inventory -i FILE --list | certlet node import -'

/** The documents as plain data; every scalar but null is text. `lineOf` maps an excerpt's lines to the file's. */
export function parseYaml(text: string, file: string, lineOf = (line: number) => line): unknown[] {
  if (text.length > MAX_YAML_LENGTH) throw tooLarge({ file }, 'the YAML exceeds the limit of 8 MiB', AS_JSON)
  const counter = new LineCounter()
  const locationOf = (offset: number): SourceLocation => ({ file, line: lineOf(counter.linePos(offset).line) })
  const convert = converter(locationOf)
  try {
    const documents = composeYaml(text, { ...AS_TYPED, lineCounter: counter }, { total: MAX_TOKENS })
    return documents.map(({ errors: [error], contents }) => {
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
      const entries = withMerges(node.items.map((pair) => entry(pair.key, pair.value)))
      value = Object.assign(Object.fromEntries(entries), { [ENTRIES]: entries })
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
  // The first source that has a key wins.
  const merged = sources.flatMap(entriesOf).filter(([key]) => !keys.has(key) && keys.add(key))
  return [...merged, ...own]
}

/** These fields are nine tenths of a Node, and an import reads none of them. */
const BULK =
  /^ *(?:- )?(?:images|managedFields|annotations|conditions|capacity|allocatable|volumesAttached|volumesInUse|runtimeHandlers):$/

/** A document or an item: its rows, the line of each in the file, and their total length. */
const newPiece = () => ({ rows: [] as string[], lines: [] as number[], length: 0 })
type Piece = ReturnType<typeof newPiece>

/** Splits kubectl's YAML into documents and items, and parses each alone: 5,000 Nodes at once would take gigabytes. */
export function parseKubectlYaml(text: string, file: string, onObject: OnObject): void {
  const flush = (piece: Piece | undefined): void => {
    if (!piece?.rows.length) return
    const lineOf = (line: number) => piece.lines[line - 1] ?? piece.lines.at(-1) ?? 1
    for (const object of parseYaml(piece.rows.join('\n'), file, lineOf).flat())
      if (object !== null) onObject(object, { file, line: lineOf(1) })
  }
  let document = newPiece()
  let item: Piece | undefined
  let inItems = false
  let itemIndent: number | undefined
  let bulkIndent = Number.POSITIVE_INFINITY
  for (const [raw, line] of linesOf(text, file)) {
    const indent = raw.search(/\S/)
    if (indent < 0 || indent > bulkIndent || raw[indent] === '#') continue
    const row = raw.trimEnd()
    const dash = row.startsWith('- ', indent) || row.slice(indent) === '-'
    if (dash && indent === bulkIndent) continue
    const isBulk = BULK.test(row)
    bulkIndent = isBulk ? indent + (dash ? 2 : 0) : Number.POSITIVE_INFINITY

    if (inItems && dash) itemIndent ??= indent
    const startsItem: boolean = inItems && dash && indent === itemIndent
    if (startsItem || indent === 0) {
      flush(item)
      item = startsItem ? newPiece() : undefined
      inItems = startsItem || /^items:(?:\s+#.*)?$/.test(row)
      itemIndent = startsItem ? indent : undefined
    }
    if (/^(?:---|\.\.\.)(?:\s+#.*)?$/.test(row)) {
      flush(document)
      document = newPiece()
    } else if (!isBulk || dash) {
      const piece = item ?? document
      piece.length += row.length + 1
      if (piece.length > MAX_YAML_LENGTH)
        throw tooLarge({ file, line }, 'one object exceeds the limit of 8 MiB', 'Use -o json.')
      piece.rows.push(row)
      piece.lines.push(line)
    }
  }
  flush(item)
  flush(document)
}
