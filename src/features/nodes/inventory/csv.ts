import { CsvError, parse } from 'csv-parse/sync'
import { parseRole, parseUser } from '../../../core/folder/config/values.js'
import type { Role } from '../../../core/folder/model.js'
import { withoutUndefined } from '../../../lib/collections.js'
import { listed, printable, quoted, shorten } from '../../../lib/text.js'
import { isAddress, parseName, parseSanList } from '../../../lib/x509/names.js'
import { type Column, findHeader, normalizeTitle, type Table, tableOf } from './csv-header.js'
import { notADate, parseHost, parsePort } from './fields.js'
import {
  atPlace,
  type Fields,
  type Inventory,
  type ListedNode,
  NodeSet,
  refusal,
  type SourceLocation,
  tooLarge,
} from './model.js'

const MAX_ROWS = 200_000
const INVISIBLE = /\p{Cf}/gu
/** Does not match titles such as "Node #" and "IP #2". */
const TRAILING_COMMENT = /(?:^#\s|\s#(?!\d$)).+/

export function readCsv(text: string, file: string): Inventory {
  const found = new NodeSet()
  let table: Table | undefined
  forEachRow(text, file, (cells, place) => {
    const node = table && nodeOf(table, cells, place)
    if (node) found.add(node)
    table ??= tableOf(cells, place)
  })
  const unread = table?.unread.flatMap((index) => table?.header[index] || []).map(quoted) ?? []
  return found.inventory({ notices: unread.length > 0 ? [`these columns were not read: ${listed(unread)}`] : [] })
}

/** Calls `onRow` for the header and each later row, except blank rows and comments. */
function forEachRow(text: string, file: string, onRow: (cells: string[], place: SourceLocation) => void): void {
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
        const cells = record.map((cell) => cell.replace(INVISIBLE, '').normalize().trim())
        if (!lastIsQuoted) cells.push((cells.pop() ?? '').replace(TRAILING_COMMENT, '').trimEnd())
        if (cells.some(Boolean) && !cells[0]?.startsWith('#')) onRow(cells, place)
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

const EMPTY_CELL = /^(?:[-–—]|#?n\/a|na|nan|null|none|<none>|\\n)$/i
const TOTAL =
  '(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt|gesamtergebnis|count|anzahl|average)'
const THINGS = '(?:nodes?|hosts?|servers?|machines?|rows?|records?)'
const LONE_TOTAL = new RegExp(`^${TOTAL}:?$`, 'i')
/** "Total 2", "Total nodes: 2 16" or "(2 rows)", in any cells. */
const FOOTER = new RegExp(
  `^(?:${TOTAL}(?: ${THINGS})?(?::|(?= ))(?: [\\d.,]+(?: ${THINGS})?)*|\\(?\\d+ ${THINGS}(?: total)?\\)?)$`,
  'i',
)
const HEADING = /^(?:masters|workers|nodes|servers|control[ -]?planes|notes|legend)$/i
const RULE = /^(?::?-{2,}:?)?$/
const PLACEHOLDER = /^(?:tb[acd]|todo|dhcp|pending|unknown|true|false)$/i
const TICK = /^(?:y|yes|true|x|1|✓|✔)$/i
/** How a target or a role looks under a title that is not known. */
const LOOKALIKES: [Column, noun: string, fits: (cell: string, title: string) => boolean][] = [
  ['target', 'address', (cell) => cell.split(/[\s,;]+/).every(isAddress)],
  ['role', 'role', (cell, title) => namesControlPlane(TICK.test(cell) ? title.replace(/^is[ _]?|\?$/gi, '') : cell)],
]

/** Undefined for a footer, and for the header when it comes again. */
function nodeOf(table: Table, cells: readonly string[], place: SourceLocation): ListedNode | undefined {
  const { header, columns } = table
  if (cells.every((cell, index) => normalizeTitle(cell) === normalizeTitle(header[index] ?? ''))) return undefined
  if (cells.every((cell) => RULE.test(cell)) || isFooter(table, cells, place)) return undefined
  if (cells.findLastIndex(Boolean) >= header.length)
    throw refusal(place, 'the row has more cells than the header', 'Put quotes around a cell that holds a list.')
  refuseUnreadColumns(table, cells, place)

  const read = <T>(column: Column, check: (text: string, what: string) => T): T | undefined => {
    const index = columns.get(column) ?? -1
    const text = cells[index] ?? ''
    if (text === '' || EMPTY_CELL.test(text)) return undefined
    const title = printable(shorten(header[index] ?? column, 40))
    if (text.includes('{{')) throw refusal(place, `${title} is an unresolved template`, 'Write the value out.')
    if (column === 'target' && (/ip/.test(normalizeTitle(title)) ? /^[a-z]+$/i : PLACEHOLDER).test(text)) {
      const hint = 'Give the address, or empty the cell. For host names, title the column "target".'
      throw refusal(place, `${title} ${quoted(text)} is not an address`, hint)
    }
    // "SAN" is also a storage network, whose cells are words such as "yes" or "netapp01".
    if (normalizeTitle(title) === 'san' && !/[.:]/.test(text)) {
      const hint = 'If it is, title the column "extraSans". If not, rename the column.'
      throw refusal(place, `${title} ${quoted(text)} may not be a name for the certificate`, hint)
    }
    return atPlace(place, () => check(text, title))
  }
  const all: Fields = {
    target: read('target', parseHost),
    role: read('role', roleOf),
    user: read('user', parseUser),
    port: read('port', parsePort),
    extraSans: read('extraSans', (text) => parseSanList(text.split(/[\s;|]+/), 'extra SAN')),
  }
  const name = read('name', (text, what) => parseName(notADate(text, what), what)) ?? read('target', parseName)
  if (name === undefined) throw refusal(place, 'the row has neither a name nor a target', 'Fill in one of the two.')
  return { name, place, fields: withoutUndefined(all) }
}

/** An unread column may be the one that the table lacks, or hold a gateway's address or a database's role. */
function refuseUnreadColumns(
  { header, columns, unread }: Table,
  cells: readonly string[],
  place: SourceLocation,
): void {
  for (const [column, noun, fits] of LOOKALIKES) {
    if (columns.has(column)) continue
    const index = unread.find((each) => fits(cells[each] ?? '', header[each] ?? ''))
    if (index === undefined) continue
    const title = header[index] ? quoted(header[index]) : `number ${index + 1}`
    const cause = `the column ${title} holds the ${noun} ${quoted(cells[index] ?? '')}, but its title is not known`
    const hint = `If that is the node's, title the column "${column}". If not, add a column "${column}".`
    throw refusal(place, cause, hint)
  }
}

function isFooter({ columns }: Table, cells: readonly string[], place: SourceLocation): boolean {
  const isFilled = (cell = '') => cell !== '' && !EMPTY_CELL.test(cell)
  const filled = cells.filter(isFilled)
  const text = filled.join(' ')
  const other = HEADING.test(text) ? 'heading' : LONE_TOTAL.test(text) && 'footer'
  if (other)
    throw refusal(place, `${quoted(text)} may be a node or a ${other}`, 'Delete the row, or give the node a target.')
  if (filled.some(isAddress)) return false
  // A total may have any unit, so its first word decides if the row has no target, role or user.
  const givesLogin = (['target', 'role', 'user'] as const).some((each) => isFilled(cells[columns.get(each) ?? -1]))
  return FOOTER.test(text) || (LONE_TOTAL.test(filled[0] ?? '') && !givesLogin)
}

/** Also "Control Plane", "K8s master node", and kubectl's "control-plane,etcd,master". */
const roleWords = (text: string): string[] =>
  text
    .replace(/control[\s_]?plane/gi, 'control-plane')
    .split(/[,;/]/)
    .map((word) => word.trim().replace(/^(?:k8s|kubernetes)[ _]| node$/gi, ''))

const namesControlPlane = (text: string): boolean =>
  roleWords(text).some((word) => /^(?:control-plane|master)$/i.test(word))

function roleOf(text: string): Role {
  const words = roleWords(text)
  const roles = words.filter((word) => words.length === 1 || word.toLowerCase() !== 'etcd').map(parseRole)
  return roles.includes('control-plane') ? 'control-plane' : 'worker'
}
