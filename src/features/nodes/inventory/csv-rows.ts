// Turns the rows of a table into nodes.

import { parseRole, parseUser } from '../../../core/folder/config/values.js'
import type { Role } from '../../../core/folder/model.js'
import { printable, quoted, shorten } from '../../../lib/text.js'
import { isAddress, parseName, parseSanList } from '../../../lib/x509/names.js'
import { type Column, columnsOf, normalizeTitle } from './csv-header.js'
import { notADate, parseHost, parsePort } from './fields.js'
import { atPlace, type Fields, type ListedNode, refusal, type SourceLocation } from './model.js'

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

type Fits = (cell: string, title: string) => boolean

export class Table {
  readonly #columns: Map<Column, number>
  readonly #unread: number[]

  constructor(
    private readonly header: readonly string[],
    place: SourceLocation,
  ) {
    this.#columns = columnsOf(header, place)
    const read = new Set(this.#columns.values())
    this.#unread = [...header.keys()].filter((index) => !read.has(index))
  }

  get unreadTitles(): string[] {
    return this.#unread.flatMap((index) => this.header[index] || [])
  }

  /** Undefined for a footer, and for the header when it comes again. */
  nodeOf(cells: readonly string[], place: SourceLocation): ListedNode | undefined {
    if (cells.every((cell, index) => normalizeTitle(cell) === normalizeTitle(this.header[index] ?? '')))
      return undefined
    if (cells.every((cell) => RULE.test(cell)) || this.#isFooter(cells, place)) return undefined
    if (cells.findLastIndex(Boolean) >= this.header.length)
      throw refusal(place, 'the row has more cells than the header', 'Put quotes around a cell that holds a list.')
    this.#refuseUnread(cells, place, 'target', 'address', (cell) => cell.split(/[\s,;]+/).every(isAddress))
    this.#refuseUnread(cells, place, 'role', 'role', (cell, title) =>
      namesControlPlane(TICK.test(cell) ? title.replace(/^is[ _]?|\?$/gi, '') : cell),
    )

    const read = <T>(column: Column, check: (text: string, what: string) => T): T | undefined => {
      const index = this.#columns.get(column) ?? -1
      const text = cells[index] ?? ''
      if (text === '' || EMPTY_CELL.test(text)) return undefined
      const title = printable(shorten(this.header[index] ?? column, 40))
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
    return { name, place, fields: Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined)) }
  }

  /** An unread column may be the one that the table lacks, or hold a gateway's address or a database's role. */
  #refuseUnread(cells: readonly string[], place: SourceLocation, column: Column, noun: string, fits: Fits) {
    const index = this.#columns.has(column)
      ? undefined
      : this.#unread.find((each) => fits(cells[each] ?? '', this.header[each] ?? ''))
    if (index === undefined) return
    const title = this.header[index] ? quoted(this.header[index]) : `number ${index + 1}`
    const cause = `the column ${title} holds the ${noun} ${quoted(cells[index] ?? '')}, but its title is not known`
    const hint = `If that is the node's, title the column "${column}". If not, add a column "${column}".`
    throw refusal(place, cause, hint)
  }

  #isFooter(cells: readonly string[], place: SourceLocation): boolean {
    const isFilled = (cell = '') => cell !== '' && !EMPTY_CELL.test(cell)
    const filled = cells.filter(isFilled)
    const text = filled.join(' ')
    const other = HEADING.test(text) ? 'heading' : LONE_TOTAL.test(text) && 'footer'
    if (other)
      throw refusal(place, `${quoted(text)} may be a node or a ${other}`, 'Delete the row, or give the node a target.')
    if (filled.some(isAddress)) return false
    // A total may have any unit, so its first word decides if the row has no target, role or user.
    const givesLogin = (['target', 'role', 'user'] as const).some((each) =>
      isFilled(cells[this.#columns.get(each) ?? -1]),
    )
    return FOOTER.test(text) || (LONE_TOTAL.test(filled[0] ?? '') && !givesLogin)
  }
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
