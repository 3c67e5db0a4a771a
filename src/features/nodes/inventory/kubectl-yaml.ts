import { linesOf } from './lines.js'
import { type SourceLocation, tooLarge } from './model.js'
import { MAX_YAML_LENGTH, parseYaml } from './yaml.js'

/** These fields are nine tenths of a Node, and an import reads none of them. */
const BULK =
  /^ *(?:- )?(?:images|managedFields|annotations|conditions|capacity|allocatable|volumesAttached|volumesInUse|runtimeHandlers):$/

class Piece {
  readonly text: string[] = []
  readonly lines: number[] = []
  #length = 0

  add(text: string, file: string, line: number): void {
    this.#length += text.length + 1
    if (this.#length > MAX_YAML_LENGTH)
      throw tooLarge({ file, line }, 'one object exceeds the limit of 8 MiB', 'Use -o json.')
    this.text.push(text)
    this.lines.push(line)
  }
}

/**
 * Splits kubectl's YAML into documents and items, and parses one at a time: 5,000 Nodes at once would take gigabytes.
 */
export function parseKubectlYaml(
  text: string,
  file: string,
  task: (object: unknown, place: SourceLocation) => void,
): void {
  const flush = (piece: Piece | undefined): void => {
    if (!piece?.text.length) return
    const lineOf = (line: number) => piece.lines[line - 1] ?? piece.lines.at(-1) ?? 1
    for (const object of parseYaml(piece.text.join('\n'), file, lineOf).flat())
      if (object !== null) task(object, { file, line: lineOf(1) })
  }
  let document = new Piece()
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
    const startsItem = inItems && dash && indent === itemIndent
    if (startsItem || indent === 0) {
      flush(item)
      item = startsItem ? new Piece() : undefined
      if (!startsItem) [inItems, itemIndent] = [/^items:(?:\s+#.*)?$/.test(row), undefined]
    }
    if (/^(?:---|\.\.\.)(?:\s+#.*)?$/.test(row)) {
      flush(document)
      document = new Piece()
    } else if (!isBulk || dash) (item ?? document).add(row, file, line)
  }
  flush(item)
  flush(document)
}
