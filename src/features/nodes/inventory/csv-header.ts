import { quoted } from '../../../lib/text.js'
import { isAddress } from '../../../lib/x509/names.js'
import { SECTION } from './ansible/ini.js'
import { refusal, type SourceLocation } from './model.js'
import { linesOf } from './source.js'

const COLUMNS = ['name', 'target', 'role', 'user', 'port', 'extraSans'] as const
export type Column = (typeof COLUMNS)[number]

const IP = '(?:ips|ip(?:v4)?(?:addr(?:ess(?:es)?)?)?|addr(?:ess)?)'
const ip = (kinds: string) => `(?:${kinds})${IP}|${IP}(?:${kinds})`
const whole = (...patterns: string[]) => patterns.map((pattern) => new RegExp(`^(?:${pattern})$`))
const MACHINE = 'server|machine|vm|instance|computer'
/** Not "DNS" alone, which as often means the resolver. */
const FQDN = 'fqdn|dnsname'

/** The best title comes first. "Host" is the name, or the target if another column has the name. */
const TITLES: Record<Column, readonly RegExp[]> = {
  name: whole('name', 'nodename', 'node', 'hostname', 'vm(?:name)?', 'host', `(?:${MACHINE})name`, MACHINE, FQDN),
  target: whole(
    ...['target', 'ansiblehost', 'address', 'ipaddress', 'ip', ip('ssh|management|mgmt'), IP],
    ...[ip('internal|private|lan|node|host|server|primary'), 'host', 'hostname', FQDN],
    ...[ip('external|public'), 'ipv6(?:addr(?:ess)?)?'],
  ),
  role: whole('role', 'roles', '(?:node|k8s|kube|kubernetes|cluster)roles?'),
  user: whole('user', 'sshuser', 'username', 'ansibleuser', 'sshusername|(?:ssh)?login|(?:login|remote)user'),
  port: whole('sshport', 'ansibleport', 'port'),
  extraSans: whole('extrasans', 'extrasan', 'sans', 'san|(?:subject)?alt(?:ernative)?names?'),
}
const DELIMITERS = [',', ';', '\t', '|']
const TITLE_LINES = 30
/** A comment, or a line of INI or YAML, may hold "name" or "host" between commas too. */
const OTHER_SYNTAX = /^\s*(?:#(?![,;\t|])|\/\/|;(?!.*;)|- |[^\s,;]+:\s|[^\s,;]+\s+[#;]\s[^;]*$)|=/

interface Header {
  /** The header's own line. */
  line: number
  delimiter: string
}

export const normalizeTitle = (cell: string): string => cell.toLowerCase().replace(/[\s"'_.()*\p{Cf}-]/gu, '')

const isTitleOf = (column: Column, title: string): boolean => TITLES[column].some((pattern) => pattern.test(title))

/** Alone on the first line, "server" is more likely a host. */
const namesHosts = (title: string): boolean =>
  (isTitleOf('name', title) || isTitleOf('target', title)) && !new RegExp(`^(?:${MACHINE})$`).test(title)

/** Finds the line near the top that names the most columns. A heading above it may name one by chance. */
export function findHeader(text: string, file: string): Header | undefined {
  let best: (Header & { score: number }) | undefined
  let singleColumn: Header | undefined
  let seen = 0
  let statements = 0
  for (const [row, line] of linesOf(text, file)) {
    if (++seen > TITLE_LINES) break
    // A lone "node" or "ip" is a header only on the first line, and not in an INI file. Otherwise it is a host.
    const isFirst = /^\s*[^\s#]/.test(row) && ++statements === 1
    if (isFirst && !OTHER_SYNTAX.test(row.slice(0, 80)) && namesHosts(normalizeTitle(row)))
      singleColumn = { line, delimiter: ',' }
    if (row.length > 65_536) continue
    if (SECTION.test(row.trim()) || /^[^#]*=/.test(row)) singleColumn = undefined
    if (OTHER_SYNTAX.test(row)) continue
    for (const delimiter of DELIMITERS) {
      const score = scoreOf(row, delimiter)
      if (score > (best?.score ?? 0)) best = { line, delimiter, score }
    }
  }
  return best ?? singleColumn
}

/** The number of known columns. Among equals, several cells beat one, and filled cells beat empty ones. */
function scoreOf(row: string, delimiter: string): number {
  const typed = row.split(delimiter)
  if (typed.some((cell) => isAddress(cell.trim()))) return 0
  const cells = typed.map(normalizeTitle)
  const has = (column: Column) => cells.some((title) => isTitleOf(column, title))
  const named = cells.length > 1 ? has('name') || has('target') : /^["']?(?:name|target|hostname)\b/i.test(row)
  const known = COLUMNS.filter(has).length
  if (!named || known === 0) return 0
  return known + (cells.length > 1 ? 0.5 : 0) + (cells.filter(Boolean).length > 1 ? 0.25 : 0)
}

export type Table = ReturnType<typeof tableOf>

/** The index of each known column, and the indexes of the others. */
export function tableOf(header: readonly string[], place: SourceLocation) {
  const titles = header.map(normalizeTitle)
  // Beside a VM, its "Host" is the hypervisor.
  const cells = titles.some((title) => /^vm(?:name)?$/.test(title))
    ? titles.map((title) => title.replace(/^host$/, ''))
    : titles
  refuseAmbiguous(header, cells, place)
  const columns = new Map<Column, number>()
  for (const column of COLUMNS) {
    const taken = [...columns.values()].map((index) => cells[index])
    const [index, second] =
      TITLES[column]
        .map((pattern) => cells.flatMap((title, at) => (pattern.test(title) && !taken.includes(title) ? at : [])))
        .find((found) => found.length > 0) ?? []
    if (second !== undefined)
      throw refusal(place, `there are two ${column} columns`, `Title the right one "${column}", and rename the other.`)
    if (index !== undefined) columns.set(column, index)
  }
  const read = new Set(columns.values())
  return { header, columns, unread: [...header.keys()].filter((index) => !read.has(index)) }
}

/** Beside the first title, the second may also mean the hypervisor, or a port of the switch. */
const AMBIGUOUS: readonly [beside: RegExp, title: string, column: Column, plainTitle: RegExp][] = [
  [/^vm(?:name)?$/, 'node', 'name', /^(?:node)?name$/],
  [new RegExp(`^(?:${MACHINE})(?:name)?$`), 'host', 'name', /^(?:(?:node|host)?name|node)$/],
  [/^switch/, 'port', 'port', /^(?:ssh|ansible)port$/],
]

function refuseAmbiguous(header: readonly string[], cells: readonly string[], place: SourceLocation): void {
  for (const [beside, title, column, plainTitle] of AMBIGUOUS) {
    const [other, index] = [cells.findIndex((title) => beside.test(title)), cells.indexOf(title)]
    if (other < 0 || index < 0 || cells.some((title) => plainTitle.test(title))) continue
    const cause = `beside ${quoted(header[other] ?? '')}, the column ${quoted(header[index] ?? '')} may not be the node's ${column}`
    const hint = `Title the right one "${column === 'port' ? 'SSH port' : column}", or rename this one.`
    throw refusal(place, cause, hint)
  }
}
