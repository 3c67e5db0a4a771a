import { refusal, type SourceLocation, tooLarge } from './model.js'

const MAX_DEPTH = 100
const MAX_VALUES = 10_000_000
const MAX_CONTAINERS = 5_000_000

/**
 * Parses the documents of a JSON text. The objects in a top-level "items" or array go to `onItem` one at a time, and
 * become null in the document. So a list of Nodes is never in memory all at once.
 */
export function parseJsonDocuments(
  text: string,
  file: string,
  onItem: (item: unknown, place: SourceLocation) => void,
): unknown[] {
  const documents: unknown[] = []
  let withoutItems: string[] = []
  // Counts the lists and objects in memory at once. An item's are dropped with it.
  let [containers, outsideItem] = [0, 0]
  let [line, depth, values, itemDepth, from, documentLine, itemLine, keyStart] = [1, 0, 0, -1, 0, 1, 1, 0]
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
        ;[from, itemLine, outsideItem] = [index, line, containers]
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
        onItem(parsePiece(piece, { file, line: itemLine }), { file, line: itemLine })
        containers = outsideItem
        withoutItems.push(`null${'\n'.repeat(line - itemLine)}`)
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

function notJson(place: SourceLocation) {
  return refusal(place, 'bad JSON', 'Export the file again, or name its format with --format.')
}
