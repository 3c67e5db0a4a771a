import { CsvError, parse } from 'csv-parse/sync'
import { listed, quoted } from '../../../lib/text.js'
import { findHeader } from './csv-header.js'
import { Table } from './csv-rows.js'
import { type Inventory, refusal, type SourceLocation, tooLarge } from './model.js'
import { NodeSet } from './node-set.js'

const MAX_ROWS = 200_000
/** Does not match titles such as "Node #" and "IP #2". */
const TRAILING_COMMENT = /(?:^#\s|\s#(?!\d$)).+/

export function readCsv(text: string, file: string): Inventory {
  const found = new NodeSet()
  let table: Table | undefined
  forEachRow(text, file, (cells, place) => {
    const node = table?.nodeOf(cells, place)
    if (node) found.add(node)
    table ??= new Table(cells, place)
  })
  const unread = table?.unreadTitles.map(quoted) ?? []
  const notices = unread.length > 0 ? [`these columns were not read: ${listed(unread)}`] : []
  return { nodes: found.nodes, passedOver: [], notices }
}

/** Calls `onRow` for the header and each later row, except blank rows and comments. */
function forEachRow(text: string, file: string, task: (cells: string[], place: SourceLocation) => void): void {
  const header = findHeader(text, file)
  if (!header) {
    const hint = 'Begin with a header such as: name,target,role,user,port,extraSans'
    throw refusal({ file, line: 1 }, 'no header has a name or a target column', hint)
  }
  // Text above the header need not be valid CSV, so the parser never sees it.
  let start = 0
  for (let line = 1; line < header.line; line++) start = text.indexOf('\n', start) + 1
  let next = header.line
  let lastIsQuoted = false
  const noteQuotes = (cell: string, { quoting }: { quoting: boolean }): string => {
    lastIsQuoted = quoting
    return cell
  }
  try {
    // A first column titled "#" numbers the rows, and is not a comment.
    parse(text.slice(start).replace(/^ *#/, ''), {
      delimiter: header.delimiter,
      comment: '#',
      comment_no_infix: true,
      // A callback for each cell is slow, and is needed only to tell a comment from a quoted "#".
      cast: text.includes('#') && noteQuotes,
      relax_column_count: true,
      relax_quotes: true,
      trim: true,
      max_record_size: 65_536,
      on_record: (record: string[], { lines }) => {
        const place = { file, line: header.line + lines - 1 }
        if (lines > MAX_ROWS) throw tooLarge(place, 'there are more than 200,000 rows')
        const cells = record.map((cell) =>
          cell
            .replace(/\p{Cf}/gu, '')
            .normalize()
            .trim(),
        )
        if (!lastIsQuoted) cells.push((cells.pop() ?? '').replace(TRAILING_COMMENT, '').trimEnd())
        if (cells.some(Boolean) && !cells[0]?.startsWith('#')) task(cells, place)
        next = place.line + 1
        return null
      },
    })
  } catch (error) {
    if (!(error instanceof CsvError)) throw error
    const cause =
      error.code === 'CSV_MAX_RECORD_SIZE' ? 'a row is too long' : 'a quote is not closed at the end of its cell'
    throw refusal({ file, line: next }, cause, 'Close each quote, and double a quote inside a cell.')
  }
}
