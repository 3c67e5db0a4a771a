// Writes one node's entry in certlet.yaml: from its "- " to its last line, without the list's indentation.
import { isDeepStrictEqual } from 'node:util'
import { Document, isMap, isScalar, isSeq, parseDocument, Scalar, type YAMLMap } from 'yaml'
import { normalizeName } from '../../../lib/x509/names.js'
import type { NodeSpec } from '../model.js'
import { NODE_KEYS } from './schema.js'
import { AS_TYPED } from './yaml-source.js'

export const STYLE = { lineWidth: 0, flowCollectionPadding: false, verifyAliasOrder: false } as const

/** Values are quoted by the wider rules of YAML 1.1, so that other tools also read "no" and "010" as text. */
const yaml11 = new Document(null, { version: '1.1' })

/** The value to write for this key. Undefined if it is the default. */
function valueToWrite(node: NodeSpec, key: keyof NodeSpec): unknown {
  const defaults: Partial<NodeSpec> = { target: node.name, role: 'worker', via: 'ssh', extraSans: [] }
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

export function newEntry(node: NodeSpec): string {
  const document = new Document([{}], AS_TYPED)
  const map = document.get(0) as YAMLMap
  for (const key of NODE_KEYS)
    if (valueToWrite(node, key) !== undefined) setValue(document, map, key, valueToWrite(node, key))
  return document.toString(STYLE)
}

/** Touches only the keys that differ. */
export function editedEntry(text: string, before: NodeSpec, after: NodeSpec): string {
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
