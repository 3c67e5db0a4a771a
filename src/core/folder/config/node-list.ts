// Edits the list of nodes in the text of certlet.yaml. Outside the entries that change, every byte stays.

import { isDeepStrictEqual } from 'node:util'
import { Document, isMap, isNode, isScalar, isSeq, parseDocument, Scalar, type YAMLMap } from 'yaml'
import { namesOf } from '../../../lib/collections.js'
import { tryOr } from '../../../lib/errors.js'
import { normalizeName } from '../../../lib/x509/names.js'
import type { NodeSpec } from '../model.js'
import { type Config, parseConfig } from './config-file.js'
import { NODE_KEYS, nodeDefaults } from './schema.js'
import { AS_TYPED, lineEnd, lineStart, pairOf, STYLE, startOf, YamlSource } from './yaml-source.js'

/** After "|" or ">", an indented line that looks like a comment may be part of the value. */
const BLOCK_SCALAR = /: +[|>][-+\d]*(?: .*)?$/m

interface Layout {
  head: string
  indent: string
  /** `lead` is the comments and blank lines above an entry. */
  entries: { lead: string; body: string }[]
  tail: string
}

export function withNodes({ source, nodes: before }: Config, after: readonly NodeSpec[]): string {
  const { head, indent, entries, tail } = layoutOf(source)
  const staying = new Set(namesOf(after))
  const kept = new Map<string, { node: NodeSpec; lead: string; body: string }>()
  // The comment above a removed node may be the heading of a group, so it moves to the next node.
  let lead = ''
  for (const [index, node] of before.entries()) {
    const entry = entries[index] ?? { lead: '', body: '' }
    if (lead.trim() === '') lead = ''
    lead += entry.lead
    if (!staying.has(node.name)) continue
    kept.set(node.name, { node, lead, body: entry.body })
    lead = ''
  }

  const indented = (text: string) => text.replace(/^(?=.)/gm, indent)
  const pieces = after.map((node) => {
    const old = kept.get(node.name)
    if (!old) return indented(newEntry(node))
    if (isDeepStrictEqual(old.node, node)) return old.lead + old.body
    return old.lead + indented(editedEntry(old.body.replace(new RegExp(`^${indent}`, 'gm'), ''), old.node, node))
  })
  const text = head + pieces.join('') + (lead.trim() === '' ? '' : lead) + tail
  if (source.usesAliases || BLOCK_SCALAR.test(text)) refuseSideEffects(source, text, after)
  return text
}

function layoutOf(source: YamlSource): Layout {
  const text = source.text.endsWith('\n') ? source.text : `${source.text}\n`
  const root = source.document.contents
  const pair = pairOf(root, 'nodes')
  const list = pair?.value
  const filled = isSeq(list) && list.items.length > 0
  if (!isMap(root) || root.flow || !isNode(list) || (filled && list.flow)) return layoutOf(inBlockStyle(source))

  const [start, end] = list.range ?? [0, 0]
  if (!filled) {
    const margin = ' '.repeat(startOf(pair?.key) - lineStart(text, startOf(pair?.key)))
    const head =
      text.slice(0, start).replace(/ +$/, (spaces) => (start === end ? spaces : '')) +
      text.slice(end, lineEnd(text, end))
    return { head, indent: `${margin}  `, entries: [], tail: text.slice(lineEnd(text, end)) }
  }

  const indent = ' '.repeat(start - lineStart(text, start))
  const stop = lineEnd(text, end - 1)
  const entries: Layout['entries'] = []
  let between = ''
  for (const line of text.slice(lineStart(text, start), stop).split(/(?<=\n)/)) {
    const last = entries.at(-1)
    const depth = line.search(/\S/)
    const mayBeText = depth > indent.length && BLOCK_SCALAR.test(last?.body ?? '')
    if (depth < 0 || (line[depth] === '#' && !mayBeText)) {
      between += line
      continue
    }
    if (last && !(depth === indent.length && line[depth] === '-')) last.body += between + line
    else entries.push({ lead: between, body: line })
    between = ''
  }
  return { head: text.slice(0, lineStart(text, start)), indent, entries, tail: between + text.slice(stop) }
}

/** Reformats a file that has no `nodes`, or is written like JSON. */
function inBlockStyle(source: YamlSource): YamlSource {
  const document: Document = source.document.clone()
  const list = document.get('nodes', true)
  if (isMap(document.contents)) document.contents.flow = false
  if (isSeq(list)) list.flow = false
  else document.set('nodes', document.createNode([]))
  return new YamlSource(source.path, document.toString(STYLE))
}

/** With anchors or block scalars, a change to one entry can change or break another. */
function refuseSideEffects(source: YamlSource, text: string, wanted: readonly NodeSpec[]): void {
  // The parse fails if an alias has lost its anchor.
  const nodes = tryOr(undefined, () => parseConfig(source.path, text).nodes)
  if (isDeepStrictEqual(nodes, wanted)) return
  throw source.refusal(
    source.offsetOf(['nodes']),
    'this change would also affect other nodes through a YAML anchor or a block of text',
    "Make the change in the file by hand, or write each value out on its key's line.",
  )
}

/** Values are quoted by the wider rules of YAML 1.1, so that other tools also read "no" and "010" as text. */
const yaml11 = new Document(null, { version: '1.1' })

/** The value to write for this key. Undefined if it is the default. */
function valueToWrite(node: NodeSpec, key: keyof NodeSpec): unknown {
  const defaults: Partial<NodeSpec> = nodeDefaults(node.name)
  return isDeepStrictEqual(node[key], defaults[key]) ? undefined : node[key]
}

function scalar(value: unknown): Scalar {
  const node = new Scalar(String(value))
  if (typeof value === 'string' && needsQuotes(value)) node.type = Scalar.QUOTE_DOUBLE
  return node
}

function needsQuotes(text: string): boolean {
  return /^0o\d+$/.test(text) || yaml11.schema.tags.some((tag) => tag.default && tag.test?.test(text))
}

/** An entry's text runs from its "- " to its last line, without the list's indentation. */
function newEntry(node: NodeSpec): string {
  const document = new Document([{}], AS_TYPED)
  const map = document.get(0) as YAMLMap
  for (const key of NODE_KEYS)
    if (valueToWrite(node, key) !== undefined) setValue(document, map, key, valueToWrite(node, key))
  return document.toString(STYLE)
}

/** Touches only the keys that differ. */
function editedEntry(text: string, before: NodeSpec, after: NodeSpec): string {
  const document: Document = parseDocument(text, AS_TYPED)
  const map = document.get(0)
  if (!isMap(map)) return newEntry(after)
  for (const key of NODE_KEYS) {
    if (isDeepStrictEqual(before[key], after[key])) continue
    // Write a default out where omitting it would let a value from a "<<" merge apply.
    const value = map.has('<<') ? (after[key] ?? '') : valueToWrite(after, key)
    if (value === undefined) removeKey(map, key)
    else setValue(document, map, key, value)
  }
  return document.toString(STYLE)
}

function setValue(document: Document, map: YAMLMap, key: string, value: unknown): void {
  const old: unknown = map.get(key, true)
  if (Array.isArray(value) && isSeq(old)) {
    const kept = new Map(old.items.filter(isScalar).map((item) => [normalizeName(String(item.value)), item]))
    old.items = value.map((item) => kept.get(item) ?? scalar(item))
    return
  }
  const fresh = Array.isArray(value) ? document.createNode(value.map(scalar), { flow: true }) : scalar(value)
  if (isScalar(old)) Object.assign(fresh, { comment: old.comment, commentBefore: old.commentBefore })
  map.set(key, fresh)
}

/** A comment on a line of its own may be about more than this key, so it stays. */
function removeKey(map: YAMLMap, key: string): void {
  const index = map.items.findIndex((pair) => isScalar(pair.key) && pair.key.value === key)
  if (index < 0) return
  const [removed] = map.items.splice(index, 1)
  const comment = isScalar(removed?.key) ? removed.key.commentBefore : undefined
  if (!comment) return
  const next = map.items[index]?.key
  if (isScalar(next)) next.commentBefore = [comment, next.commentBefore].filter(Boolean).join('\n')
  else map.comment = [comment, map.comment].filter(Boolean).join('\n')
}
