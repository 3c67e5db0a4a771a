import { SECTION } from './ansible/ini.js'
import { linesOf } from './lines.js'
import { type Place, refusal } from './model.js'

export const COLUMNS = ['name', 'target', 'role', 'user', 'port', 'extraSans'] as const
export type Column = (typeof COLUMNS)[number]

/** The best spelling first. "Host" is the name, or the target where another column has the name. */
const SPELLINGS: Record<Column, readonly string[]> = {
  name: ['name', 'nodename', 'node', 'hostname', 'host'],
  target: ['target', 'ansiblehost', 'address', 'ipaddress', 'ip', 'internalip', 'host', 'hostname'],
  role: ['role', 'roles'],
  user: ['user', 'sshuser', 'username', 'ansibleuser'],
  port: ['port', 'sshport', 'ansibleport'],
  extraSans: ['extrasans', 'extrasan', 'sans'],
}
const DELIMITERS = [',', ';', '\t', '|']
const TITLE_LINES = 30
/** A comment, or a line of INI or YAML, may hold "name" or "host" between commas too. */
const OTHER_SYNTAX = /^\s*(?:#|\/\/|;(?!.*;)|- |[^\s,;]+:\s|[^\s,;]+\s+[#;]\s[^;]*$)|=/

export interface Header {
  /** The header's own line. */
  line: number
  delimiter: string
}

export const spelling = (cell: string): string => cell.toLowerCase().replace(/[\s"'_\p{Cf}-]/gu, '')

const namesHosts = (word: string): boolean => SPELLINGS.name.includes(word) || SPELLINGS.target.includes(word)

/** The line near the top that names the most columns. A title may name one by chance. */
export function findHeader(text: string, file: string): Header | undefined {
  let best: (Header & { score: number }) | undefined
  let lone: Header | undefined
  let [seen, statements] = [0, 0]
  for (const [row, line] of linesOf(text, file)) {
    if (++seen > TITLE_LINES) break
    // Alone on its line, "node" or "ip" is a header only at the very top, and not above INI: else it is a host.
    if (
      /^\s*[^\s#]/.test(row) &&
      ++statements === 1 &&
      !OTHER_SYNTAX.test(row.slice(0, 80)) &&
      namesHosts(spelling(row))
    )
      lone = { line, delimiter: ',' }
    if (row.length > 65_536) continue
    if (SECTION.test(row.trim()) || /^[^#]*=/.test(row)) lone = undefined
    if (OTHER_SYNTAX.test(row)) continue
    for (const delimiter of DELIMITERS) {
      const cells = row.split(delimiter).map(spelling)
      const has = (column: Column) => SPELLINGS[column].some((word) => cells.includes(word))
      const named = cells.length > 1 ? has('name') || has('target') : /^["']?(?:name|target|hostname)\b/i.test(row)
      const known = COLUMNS.filter(has).length
      const score = named && known > 0 ? known + (cells.length > 1 ? 0.5 : 0) : 0
      if (score > (best?.score ?? 0)) best = { line, delimiter, score }
    }
  }
  return best ?? lone
}

export function columnsOf(header: readonly string[], place: Place): Map<Column, number> {
  const cells = header.map(spelling)
  const columns = new Map<Column, number>()
  for (const column of COLUMNS) {
    const taken = [...columns.values()].map((index) => cells[index])
    const word = SPELLINGS[column].find((each) => cells.includes(each) && !taken.includes(each))
    if (word === undefined) continue
    if (cells.indexOf(word) !== cells.lastIndexOf(word))
      throw refusal(place, `there are two ${column} columns`, 'Remove or rename one of them.')
    columns.set(column, cells.indexOf(word))
  }
  return columns
}
