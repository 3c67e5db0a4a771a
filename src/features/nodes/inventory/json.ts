import { refusal, type SourceLocation, tooLarge } from './model.js'
import type { OnObject } from './yaml.js'

const MAX_DEPTH = 100
const MAX_VALUES = 10_000_000
const MAX_CONTAINERS = 5_000_000

/**
 * Parses the documents of a JSON text. The objects in a top-level "items" or array go to `onItem` one at a time, and
 * become null in the document. So a list of Nodes is never in memory all at once.
 */
export function parseJsonDocuments(text: string, file: string, onItem: OnObject): unknown[] {
  const documents: unknown[] = []
  let withoutItems: string[] = []
  // Counts the lists and objects in memory at once. An item's are dropped with it.
  let containers = 0
  let item = { line: 1, containersOutside: 0 }
  let itemDepth = -1
  let documentLine = 1
  let line = 1
  let depth = 0
  let values = 0
  let from = 0
  let keyStart = 0
  for (let index = 0; index < text.length; index++) {
    const character = text[index]
    if (character === ' ') continue
    if (character === '\n') line++
    else if (character === '"') {
      keyStart = index
      index = endOfString(text, index)
    } else if (character === '{' || character === '[') {
      if (depth === 0) documentLine = line
      if (depth === itemDepth && character === '{') {
        withoutItems.push(text.slice(from, index))
        from = index
        item = { line, containersOutside: containers }
      }
      if (character === '[' && (depth === 0 || (depth === 1 && text.startsWith('"items"', keyStart))))
        itemDepth = depth + 1
      if (++containers > MAX_CONTAINERS) throw tooLarge({ file }, 'it has more than 5,000,000 lists and objects')
      if (++depth > MAX_DEPTH) throw tooLarge({ file, line }, 'values are nested more than 100 deep', 'Remove them.')
    } else if (character === '}' || character === ']') {
      if (--depth < 0) throw notJson({ file, line })
      if (depth < itemDepth) itemDepth = -1
      if (depth !== 0 && !(depth === itemDepth && character === '}')) continue
      const piece = text.slice(from, index + 1)
      from = index + 1
      if (depth === 0) {
        documents.push(parsePiece(withoutItems.join('') + piece, { file, line: documentLine }))
        withoutItems = []
      } else {
        onItem(parsePiece(piece, { file, line: item.line }), { file, line: item.line })
        containers = item.containersOutside
        withoutItems.push(`null${'\n'.repeat(line - item.line)}`)
      }
    } else if (character === ',' && ++values > MAX_VALUES)
      throw tooLarge({ file }, 'it has more than 10,000,000 values')
  }
  if (depth > 0) throw refusal({ file, line }, 'the JSON is cut short', 'Export the file again.')
  if (text.slice(from).trim() !== '') throw notJson({ file, line })
  return documents
}

function endOfString(text: string, start: number): number {
  let index = start + 1
  while (index < text.length && text[index] !== '"') index += text[index] === '\\' ? 2 : 1
  return index
}

function parsePiece(piece: string, { file, line = 1 }: SourceLocation): unknown {
  try {
    return JSON.parse(piece)
  } catch (error) {
    // Only the position is taken from the message, which may quote a secret.
    const position = Number(/at position (\d+)/.exec(String(error))?.[1] ?? 0)
    throw notJson({ file, line: line + piece.slice(0, position).trimStart().split('\n').length - 1 })
  }
}

const notJson = (place: SourceLocation) =>
  refusal(place, 'bad JSON', 'Export the file again, or name its format with --format.')
