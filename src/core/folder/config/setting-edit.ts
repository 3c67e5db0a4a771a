// Changes settings in the text of certlet.yaml. With the usual layout, every other byte stays.
import { isDeepStrictEqual } from 'node:util'
import { type Document, isMap, isNode, isScalar, isSeq, parseDocument, stringify, type YAMLSeq } from 'yaml'
import { AS_TYPED, lineEnd, lineStart, pairOf, STYLE, startOf, type YamlSource } from './yaml-source.js'

/** `path` begins under `settings`, and all but its last key must exist. An undefined `value` removes the key. */
export interface SettingEdit {
  path: string[]
  value: unknown
}

type Splice = [from: number, to: number, text: string]

export function withSettings(source: YamlSource, edits: readonly SettingEdit[]): string {
  if (edits.length === 0) return source.text
  const rewritten = rewrite(source, edits)
  const splices = edits.map((edit) => splice(source, edit))
  if (!splices.every((each) => each !== undefined)) return rewritten
  // Apply from the end, so that the earlier offsets stay valid.
  const spliced = splices
    .sort(([a, aEnd], [b, bEnd]) => a - b || aEnd - bEnd)
    .reduceRight((text, [from, to, put]) => text.slice(0, from) + put + text.slice(to), source.text)
  const document = parseDocument(spliced, AS_TYPED)
  const meansTheSame =
    document.errors.length === 0 && isDeepStrictEqual(dataOf(document), dataOf(parseDocument(rewritten, AS_TYPED)))
  return meansTheSame ? spliced : rewritten
}

function dataOf(document: Document): unknown {
  const data = document.toJS({ maxAliasCount: -1 })
  return { ...data, settings: data?.settings || {} }
}

const itemOf = (list: YAMLSeq, value: unknown): unknown =>
  list.items.find((item) => isScalar(item) && item.value === value)

/** Works for any layout. Keeps comments, but not their spacing. */
function rewrite(source: YamlSource, edits: readonly SettingEdit[]): string {
  const document: Document = source.document.clone()
  const settings = document.get('settings', true)
  if (!isMap(settings)) {
    const comments = isNode(settings) ? [settings.commentBefore, settings.comment].filter(Boolean) : []
    document.set('settings', Object.assign(document.createNode({}), { commentBefore: comments.join('\n') }))
  }
  for (const { path, value } of edits) {
    const keyPath = ['settings', ...path]
    const present = document.getIn(keyPath, true)
    if (value === undefined) document.deleteIn(keyPath)
    else if (isSeq(present) && Array.isArray(value))
      present.items = value.map((item) => itemOf(present, item) ?? document.createNode(item))
    else {
      const node = parseDocument(stringify(value), AS_TYPED).contents
      document.setIn(keyPath, isScalar(node) && node.type === 'PLAIN' ? node.value : node)
    }
  }
  return document.toString(STYLE)
}

function splice({ text, document }: YamlSource, { path, value }: SettingEdit): Splice | undefined {
  let section = pairOf(document.contents, 'settings')
  for (const key of path.slice(0, -1)) section = pairOf(section?.value, key)
  if (!section) return undefined
  const key = path.at(-1) ?? ''
  const pair = pairOf(section.value, key)
  const present = pair?.value
  if (isScalar(present) && present.source && value !== undefined && typeof value !== 'object')
    return [startOf(present), endOf(present), stringify(value, { lineWidth: 0 }).trimEnd()]
  if (isSeq(present) && Array.isArray(value)) return spliceList(text, present, value)

  const first = isMap(section.value) ? startOf(section.value.items[0]?.key) : undefined
  const indent = first === undefined ? '  ' : ' '.repeat(first - lineStart(text, first))
  const lines = value === undefined ? '' : stringify({ [key]: value }, { lineWidth: 0 }).replace(/^(?=.)/gm, indent)
  if (pair) return [lineStart(text, startOf(pair.key)), lineEnd(text, endOf(present)), lines]
  // Insert at the top of `settings`, because commented-out defaults follow.
  const at = lineEnd(text, path.length > 1 ? endOf(section.value) : startOf(section.key))
  return [at, at, lines]
}

/** An item that stays keeps its comments. */
function spliceList(text: string, list: YAMLSeq, values: unknown[]): Splice {
  if (list.flow) {
    const inline = stringify(values, { collectionStyle: 'flow', flowCollectionPadding: false, lineWidth: 0 })
    return [startOf(list), endOf(list), inline.trimEnd()]
  }
  const from = lineStart(text, startOf(list))
  const ends = list.items.map((item) => lineEnd(text, endOf(item)))
  const lines = values.map((value) => {
    const index = list.items.indexOf(itemOf(list, value))
    return index < 0
      ? text.slice(from, startOf(list)) + stringify([value])
      : text.slice(ends[index - 1] ?? from, ends[index])
  })
  return [from, ends.at(-1) ?? from, lines.join('')]
}

/** Where a node's last value ends. The range of a block would include the comments after it. */
function endOf(node: unknown): number {
  if (isMap(node) && !node.flow) return endOf(node.items.at(-1)?.value)
  if (isSeq(node) && !node.flow) return endOf(node.items.at(-1))
  return (isNode(node) && node.range?.[1]) || 0
}
