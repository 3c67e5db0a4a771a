// Sets one setting in the text of certlet.yaml. Where the layout is the usual one, every other byte stays.
import { isDeepStrictEqual } from 'node:util'
import { type Document, isMap, isNode, isScalar, type Pair, parseDocument, stringify } from 'yaml'
import { STYLE } from './node-entry.js'
import { AS_TYPED, startOf, type YamlSource } from './yaml-source.js'

export function withSetting(source: YamlSource, key: string, value: unknown): string {
  const rewritten = rewrite(source, key, value)
  const spliced = splice(source, key, value)
  if (spliced === undefined) return rewritten
  const document = parseDocument(spliced, AS_TYPED)
  const meansTheSame =
    document.errors.length === 0 && isDeepStrictEqual(dataOf(document), dataOf(parseDocument(rewritten, AS_TYPED)))
  return meansTheSame ? spliced : rewritten
}

const dataOf = (document: Document): unknown => document.toJS({ maxAliasCount: -1 })

const pairOf = (map: unknown, name: string): Pair | undefined =>
  isMap(map) ? map.items.find(({ key }) => isScalar(key) && key.value === name) : undefined

/** Right for any layout, and keeps comments, but not their spacing. */
function rewrite(source: YamlSource, key: string, value: unknown): string {
  const document: Document = source.document.clone()
  const settings = document.get('settings', true)
  if (!isMap(settings)) {
    const comments = isNode(settings) ? [settings.commentBefore, settings.comment].filter(Boolean) : []
    document.set('settings', Object.assign(document.createNode({}), { commentBefore: comments.join('\n') }))
  }
  const node = parseDocument(stringify(value), AS_TYPED).contents
  document.setIn(['settings', key], isScalar(node) && node.type === 'PLAIN' ? node.value : node)
  return document.toString(STYLE)
}

function splice({ text, document }: YamlSource, key: string, value: unknown): string | undefined {
  const section = pairOf(document.contents, 'settings')
  if (!section) return undefined
  const settings = section.value
  const present = pairOf(settings, key)?.value
  if (isScalar(present) && present.range && typeof value !== 'object')
    return text.slice(0, present.range[0]) + stringify(value).trimEnd() + text.slice(present.range[1])

  const first = isMap(settings) ? startOf(settings.items[0]?.key) : undefined
  const indent = first === undefined ? '  ' : ' '.repeat(first - text.lastIndexOf('\n', first) - 1)
  const lines = stringify({ [key]: value }).replace(/^(?=.)/gm, indent)
  const below = text.indexOf('\n', startOf(section.key)) + 1
  return text.slice(0, below) + lines + text.slice(below)
}
