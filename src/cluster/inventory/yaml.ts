import { Composer, type CST, isAlias, isMap, isNode, isScalar, isSeq, Lexer, LineCounter, Parser } from 'yaml'
import { AS_TYPED, startOf } from '../yaml-source.js'
import { ENCRYPTED, type Entry, entriesOf, isMapping, mappingOf } from './data.js'
import { type Place, pastLimit, refusal } from './model.js'

// The parser holds some hundreds of bytes for each token, so YAML has lower limits than the other formats.
export const MAX_YAML_LENGTH = 8 * 1024 * 1024
const MAX_TOKENS = 2_000_000
const MAX_VALUES = 3_000_000
const MAX_DEPTH = 100
const AS_JSON = 'Give it as JSON: ansible-inventory -i FILE --list | certlet node import -'

/** The documents as plain data, in which every scalar but null is text. `lineOf` is for text cut from a file. */
export function parseYaml(text: string, file: string, lineOf = (line: number) => line): unknown[] {
  if (text.length > MAX_YAML_LENGTH) throw pastLimit({ file }, 'the YAML passes the limit of 8 MiB', AS_JSON)
  const counter = new LineCounter()
  const placeOf = (offset: number): Place => ({ file, line: lineOf(counter.linePos(offset).line) })
  const convert = converter(placeOf)
  return Array.from(
    new Composer(AS_TYPED).compose(tokensOf(text, counter, placeOf)),
    ({ errors: [error], contents }) => {
      if (!error) return convert(contents)
      // The parser's own message may quote a secret.
      const cause = `bad YAML (${error.code.toLowerCase().replaceAll('_', ' ')})`
      const hint = 'Indent with spaces, line up the keys of an entry, and put values with ": " or "{{" in quotes.'
      throw refusal(placeOf(error.pos[0]), cause, hint)
    },
  )
}

/** The parser is fed by hand, so that a limit stops it before the stack or the memory runs out. */
function* tokensOf(text: string, counter: LineCounter, placeOf: (offset: number) => Place): Generator<CST.Token> {
  const parser = new Parser(counter.addNewLine)
  counter.addNewLine(0)
  let count = 0
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme)
    if (++count > MAX_TOKENS) throw pastLimit(placeOf(parser.offset), 'the YAML passes 2,000,000 tokens', AS_JSON)
    if (parser.stack.length > MAX_DEPTH)
      throw pastLimit(placeOf(parser.offset), 'values are nested more than 100 deep', 'Remove the nesting.')
  }
  yield* parser.end()
}

const isPlain = (node: unknown): boolean => isScalar(node) && node.type === 'PLAIN'

function converter(placeOf: (offset: number) => Place): (node: unknown) => unknown {
  const anchors = new Map<string, { value: unknown; size: number }>()
  let count = 0

  return function convert(node: unknown): unknown {
    if (!isNode(node)) return null
    const before = count++
    if (isAlias(node)) {
      const anchor = anchors.get(node.source)
      const place = placeOf(startOf(node))
      if (!anchor) throw refusal(place, 'an alias refers to no anchor', 'Put a value that begins with "*" in quotes.')
      count += anchor.size
      if (count > MAX_VALUES) throw pastLimit(place, 'aliases expand to more than 3,000,000 values', 'Write them out.')
      return anchor.value
    }
    let value: unknown = null
    if (node.tag === '!vault') value = ENCRYPTED
    else if (isSeq(node)) value = node.items.map(convert)
    else if (isMap(node)) {
      const entry = (key: unknown, item: unknown): Entry => {
        const name = convert(key)
        // An unquoted {{ template }} is, to YAML, a mapping whose key is a mapping.
        return [typeof name === 'string' ? name : '{{', convert(item), placeOf(startOf(key)).line, isPlain(item)]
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
