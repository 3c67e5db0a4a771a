// Edits YAML as text, so that comments, quotes and line ends stay.
import { isNode } from 'yaml'

/** Where a node lies in the text, the whole lines that hold it, and what precedes it on its first line. */
export function findSpan(text: string, node: unknown) {
  if (!isNode(node) || !node.range) return undefined
  const [start, end] = node.range
  const lineStart = text.lastIndexOf('\n', start) + 1
  const lineEnd = text.indexOf('\n', end - 1) + 1 || text.length
  return { start, end, lineStart, lineEnd, prefix: text.slice(lineStart, start) }
}

/** Whether it is an item of a list that is written with dashes, one to a line. */
export const isListLine = ({ prefix }: { prefix: string }): boolean => /^ *- +$/.test(prefix)

export const splice = (text: string, from: number, to: number, added: string): string =>
  text.slice(0, from) + added + text.slice(to)
