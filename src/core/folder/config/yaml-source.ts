import { type Document, isAlias, isMap, isNode, isScalar, isSeq, type YAMLMap } from 'yaml'
import { parseYamlDocument, YamlLimitError } from '../../../lib/bounded-yaml.js'
import { withoutUndefined } from '../../../lib/collections.js'
import { InputError } from '../../../lib/errors.js'
import { lineAt, printable, quoted, shorten } from '../../../lib/text.js'
import { credentialsInUrl } from '../../proxy/values.js'
import { CONFLICT_MARKER, mergeConflict } from '../storage/read-errors.js'

/**
 * Every scalar stays text, so that 010, 1e3, no and null mean what was typed. The library's check for duplicate keys
 * takes quadratic time, so `toData` does that instead.
 */
export const AS_TYPED = { schema: 'failsafe', uniqueKeys: false, prettyErrors: false } as const
/** For writing it back. */
export const STYLE = { lineWidth: 0, flowCollectionPadding: false, verifyAliasOrder: false } as const

const MAX_VALUES = 3_000_000
const MAX_DEPTH = 20
const MAY_BE_SECRET = /(password|credentials|proxy)["']?\s*[:=]/i
const URL_WITH_LOGIN = /^(?=.*@)[^#]*?(https?:\/\/|proxy["']?\s*[:=])/i

/** Gives a scalar its type from its key. Undefined means "not set". */
type Typing = (key: string, text: string) => unknown

/** A parsed YAML file that knows the line of each value. */
export class YamlSource {
  readonly document: Document.Parsed
  usesAliases = false

  constructor(
    readonly path: string,
    readonly text: string,
  ) {
    const marker = CONFLICT_MARKER.exec(text)
    if (marker) throw mergeConflict(this.where(marker.index), 'Keep the lines that you want, and delete the markers.')
    this.document = parseYamlDocument(text, AS_TYPED)
    const [error] = this.document.errors
    if (!error) return
    const [offset] = error.pos
    if (error instanceof YamlLimitError)
      throw this.refusal(offset, error.message, 'Check that it is the right file, or restore it from git.')
    const line = this.textOfLine(offset)
    const cause = printable(shorten(error.message))
    const hint = 'Indent with spaces, line up the keys of an entry, and put values with ": ", "*" or "#" in quotes.'
    if (MAY_BE_SECRET.test(line)) throw this.refusal(offset, 'bad YAML', hint)
    throw this.refusal(offset, `bad YAML at ${quoted(line.trim())}: ${cause}`, hint)
  }

  /** Plain data, with aliases and "<<" merges followed. */
  toData(typing: Typing): unknown {
    const anchors = new Map<string, { value: unknown; size: number }>()
    let count = 0

    const convert = (node: unknown, key: string, depth: number): unknown => {
      if (!isNode(node)) return undefined
      const before = count++
      if (depth > MAX_DEPTH) throw this.refusal(startOf(node), 'values are nested too deeply', 'Remove the nesting.')
      if (isAlias(node)) {
        const anchor = anchors.get(node.source)
        const hint = 'Put the value in quotes, or define the anchor above it.'
        if (!anchor) {
          const name = MAY_BE_SECRET.test(`${key}:`) ? 'the value' : quoted(`*${node.source}`)
          throw this.refusal(startOf(node), `${name} refers to no anchor`, hint)
        }
        this.usesAliases = true
        count += anchor.size
        if (count > MAX_VALUES)
          throw this.refusal(startOf(node), 'aliases expand to more than 3,000,000 values', 'Write the values out.')
        return anchor.value
      }
      let value: unknown
      if (isMap(node)) value = convertMap(node, depth)
      else if (isSeq(node)) value = node.items.map((item) => convert(item, key, depth + 1) ?? null)
      else value = isScalar(node) ? (node.source ?? '') : ''
      if (node.anchor) anchors.set(node.anchor, { value, size: count - before })
      return value
    }

    const convertMap = (map: YAMLMap, depth: number): object => {
      // Without a prototype, "__proto__" is a key like any other.
      const data: Record<string, unknown> = Object.create(null)
      const merged: unknown[] = []
      for (const pair of map.items) {
        const key = isScalar(pair.key) ? String(pair.key.value) : '?'
        if (key in data)
          throw this.refusal(startOf(pair.key), `${quoted(key)} is set twice`, 'Keep one. A new node begins with "- ".')
        const value = convert(pair.value, key, depth + 1)
        if (key === '<<' && typeof value === 'object') merged.push(...[value].flat())
        else data[key] = typeof value === 'string' ? typing(key, value) : value
      }
      return withoutUndefined(Object.assign(Object.create(null), ...merged.reverse(), data))
    }

    return convert(this.document.contents, '', 0)
  }

  /** The offset of the value at `path`; or of its parent, if the value is missing or comes from an alias. */
  offsetOf(path: readonly PropertyKey[]): number {
    let node: unknown = this.document.contents
    let offset = startOf(node)
    for (const step of path) {
      const pair = pairOf(node, step)
      node = isSeq(node) ? node.items[Number(step)] : pair?.value
      if (isNode(pair?.key ?? node)) offset = startOf(pair?.key ?? node)
    }
    return offset
  }

  where(offset: number): string {
    return `${this.path}, line ${lineAt(this.text, offset)}`
  }

  refusal(offset: number, cause: string, hint: string): InputError {
    // YAML splits a password at "#", "," or ": ", and any message might quote one of the pieces.
    const error = URL_WITH_LOGIN.test(this.textOfLine(offset)) ? credentialsInUrl('a URL') : { message: cause, hint }
    return new InputError('bad-config', `${this.where(offset)}: ${error.message}`, error.hint)
  }

  private textOfLine(offset: number): string {
    return this.text.slice(lineStart(this.text, offset)).split('\n', 1)[0] ?? ''
  }
}

export const pairOf = (map: unknown, name: PropertyKey | undefined) =>
  isMap(map) ? map.items.find(({ key }) => isScalar(key) && key.value === name) : undefined

export const lineStart = (text: string, offset: number): number => text.lastIndexOf('\n', offset - 1) + 1
export const lineEnd = (text: string, offset: number): number => text.indexOf('\n', offset) + 1 || text.length
export const startOf = (node: unknown): number => (isNode(node) && node.range?.[0]) || 0
