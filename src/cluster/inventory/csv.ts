import { CsvError, parse } from 'csv-parse/sync'
import { listed, quoted } from '../../text.js'
import { parseName, parseSanList } from '../../x509/names.js'
import type { Role } from '../model.js'
import { parseRole, parseTarget, parseUser } from '../values.js'
import { type Column, columnsOf, findHeader, spelling } from './csv-header.js'
import { parsePort } from './fields.js'
import { NodeSet } from './merge.js'
import { at, type Fields, type Inventory, type ListedNode, type Place, pastLimit, refusal } from './model.js'

const MAX_ROWS = 200_000
const NOTHING = /^(?:[-–—]|#?n\/a|na|nan|null|none|<none>|\\n)$/i
/** A bare "#" is none: it ends titles such as "Node #". */
const TRAILING_COMMENT = /(?:^#\s|\s#).+/

export function readCsv(text: string, file: string): Inventory {
  const found = new NodeSet()
  let header: string[] | undefined
  let columns = new Map<Column, number>()
  forEachRow(text, file, (cells, place) => {
    if (!header) {
      header = cells
      columns = columnsOf(cells, place)
      return
    }
    if (cells.every((cell, index) => spelling(cell) === spelling(header?.[index] ?? ''))) return
    if (cells.findLastIndex(Boolean) >= header.length)
      throw refusal(place, 'the row has more cells than the header', 'Put quotes around a cell that holds a list.')
    found.add(nodeOf((column) => cells[columns.get(column) ?? -1] ?? '', place))
  })
  const used = new Set(columns.values())
  const unused = (header ?? []).filter((title, index) => title !== '' && !used.has(index)).map(quoted)
  const notices = unused.length > 0 ? [`these columns were not read: ${listed(unused)}`] : []
  return { nodes: found.nodes, passedOver: [], notices }
}

/** From the header on, without blank rows and comments. */
function forEachRow(text: string, file: string, visit: (cells: string[], place: Place) => void): void {
  const header = findHeader(text, file)
  if (!header) {
    const hint = 'Begin with a header such as: name,target,role,user,port,extraSans'
    throw refusal({ file, line: 1 }, 'no header has a name or a target column', hint)
  }
  // A title need not be valid CSV, so the parser never sees it.
  let start = 0
  for (let line = 1; line < header.line; line++) start = text.indexOf('\n', start) + 1
  let next = header.line
  let lastIsQuoted = false
  const noteQuotes = (cell: string, { quoting }: { quoting: boolean }): string => {
    lastIsQuoted = quoting
    return cell
  }
  try {
    parse(text.slice(start), {
      delimiter: header.delimiter,
      comment: '#',
      comment_no_infix: true,
      // A call for each cell is slow, and only a comment needs it.
      cast: text.includes('#') && noteQuotes,
      relax_column_count: true,
      relax_quotes: true,
      trim: true,
      max_record_size: 65_536,
      on_record: (record: string[], { lines }) => {
        const place = { file, line: header.line + lines - 1 }
        if (lines > MAX_ROWS) throw pastLimit(place, 'there are more than 200,000 rows')
        const cells = record.map((cell) =>
          cell
            .replace(/\p{Cf}/gu, '')
            .normalize()
            .trim(),
        )
        if (!lastIsQuoted) cells.push((cells.pop() ?? '').replace(TRAILING_COMMENT, '').trimEnd())
        if (cells.some(Boolean) && !cells[0]?.startsWith('#')) visit(cells, place)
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

function nodeOf(cell: (column: Column) => string, place: Place): ListedNode {
  const read = <T>(column: Column, check: (text: string, what: string) => T): T | undefined => {
    const text = cell(column)
    if (text === '' || NOTHING.test(text)) return undefined
    if (text.includes('{{')) throw refusal(place, `${column} is an unresolved template`, 'Write the value out.')
    return at(place, () => check(text, column))
  }
  const all: Fields = {
    target: read('target', parseTarget),
    role: read('role', roleOf),
    user: read('user', parseUser),
    port: read('port', parsePort),
    extraSans: read('extraSans', (text) => parseSanList(text.split(/[\s;|]+/), 'extra SAN')),
  }
  const name = read('name', parseName) ?? read('target', parseName)
  if (name === undefined) throw refusal(place, 'the row has neither a name nor a target', 'Fill in one of the two.')
  return { name, place, fields: Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined)) }
}

/** Also "Control Plane", and kubectl's "control-plane,etcd,master". */
function roleOf(text: string): Role {
  const words = text.replace(/control[\s_]?plane/gi, 'control-plane').split(/[,;]/)
  const roles = words.filter((word) => words.length === 1 || word.trim().toLowerCase() !== 'etcd').map(parseRole)
  return roles.includes('control-plane') ? 'control-plane' : 'worker'
}
