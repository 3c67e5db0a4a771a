// The status for people. Whatever the cluster's size, it fits a screen of 80 columns; only commands are never broken.
import { stdoutColour as colour } from '../../../core/cli/colour.js'
import { nextLine } from '../../../core/cli/messages.js'
import { describeExpiry, hintFor } from '../../../core/cli/results.js'
import { type Cell, table } from '../../../core/cli/table.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { formatDuration } from '../../../lib/duration.js'
import { day, listed, plural, printable, shorten } from '../../../lib/text.js'
import { clusterRotationStatus } from '../ca/status.js'
import { type Repair, renewCommand, repairsFor } from './remedy.js'
import { type ClusterStatus, endOf, isComplete, type StatusRow, withEachCaOnce } from './report.js'

const WIDTH = 80
const MAX_NAME_LENGTH = 24
const MAX_NODES_LENGTH = 17
const MAX_NAMES = 3
const MAX_NOTES = 8
const PAINTS: Partial<Record<StatusRow['status'], typeof colour>> = {
  ok: colour.green,
  expiring: colour.yellow,
  unchecked: colour.yellow,
}

export function clusterStatusText(report: ClusterStatus, verbose: boolean): string {
  const limit = verbose ? Number.POSITIVE_INFINITY : MAX_NOTES
  const rows = withEachCaOnce(report.rows)
  const repairs = repairsFor(rows, report)
  const notes = [
    ...atMost(limit, problemNotes(repairs, verbose)),
    ...atMost(limit, unseenNotes(report, verbose)),
    ...rotationNotes(report),
    ...report.warnings.map((warning) => note(colour.yellow('!'), warning)),
  ]
  const listing = verbose ? fullTable(rows) : summaryTable(report.rows)
  const closing = [...wrap(tallyLine(report, rows)), ...nextSteps(report, repairs)]
  return [rows.length > 0 ? listing : '', notes.join('\n'), closing.join('\n')].filter(Boolean).join('\n\n')
}

const statusCell = (status: StatusRow['status']): Cell => ({ text: status, paint: PAINTS[status] ?? colour.red })
const placeOf = ({ node, kind }: StatusRow): string => node || (kind === 'kubeconfig' ? 'this machine' : 'the cluster')
const labelOf = ({ kind, name, path }: StatusRow): string => (kind === 'pod' && path ? `pod ${path}` : name)
const distinct = (texts: readonly string[]): string[] => [...new Set(texts)]

/** One line for each name and status, with the earliest date among its nodes. */
function summaryTable(rows: readonly StatusRow[]): string {
  const lines = [...groupBy(rows, ({ name, status }) => `${name} ${status}`).values()].map((group) => {
    const first = group[0] as StatusRow
    const end = endOf(first)
    const left = end && end > new Date() ? formatDuration(end.getTime() - Date.now()) : '-'
    const name = first.name.length > MAX_NAME_LENGTH ? `…${first.name.slice(1 - MAX_NAME_LENGTH)}` : first.name
    return [name, statusCell(first.status), end ? day(end) : '-', left, nodesCell(group)]
  })
  return table(['CERTIFICATE', 'STATUS', 'EXPIRES', 'LEFT', 'ON'], lines)
}

function nodesCell(group: readonly StatusRow[]): string {
  const places = distinct(group.map(placeOf)).sort()
  const text = places.join(',')
  return text.length <= MAX_NODES_LENGTH ? text : plural(places.length, 'node')
}

function fullTable(rows: readonly StatusRow[]): string {
  const lines = rows.map((row) => {
    const end = endOf(row)
    return [placeOf(row), row.name, statusCell(row.status), end ? describeExpiry(end) : '-', row.path || '-']
  })
  return table(['NODE', 'CERTIFICATE', 'STATUS', 'EXPIRES', 'PATH'], lines)
}

const names = (all: readonly string[], verbose = false): string =>
  listed(distinct(all), verbose ? Number.POSITIVE_INFINITY : MAX_NAMES)

/** Says which nodes and why, once for all the certificates that share a status and its cause. */
function problemNotes(repairs: readonly Repair[], verbose: boolean): string[] {
  // The table has the date of an expiry.
  const causeOf = ({ status, detail = '' }: StatusRow): string => (status === 'expired' ? '' : detail)
  const problems = repairs.map(({ row }) => row)
  return [...groupBy(problems, (row) => `${row.status} ${causeOf(row)}`).values()].map((group) => {
    const first = group[0] as StatusRow
    const what = `${first.status} on ${names(group.map(placeOf), verbose)}: ${names(group.map(labelOf), verbose)}`
    const cause = causeOf(first) && ` (${shorten(causeOf(first), 300)})`
    return note(first.status in PAINTS ? colour.yellow('!') : colour.red('✖'), what + cause)
  })
}

function unseenNotes({ unseen, clusterError }: ClusterStatus, verbose: boolean): string[] {
  const mark = colour.yellow('?')
  const nodes = [...groupBy(unseen, ({ error }) => error.code).values()].flatMap(([first, ...others]) => {
    if (!first) return []
    const { name, error } = first
    const likewise = others.length > 0 ? ` Likewise ${names(namesOf(others), verbose)}.` : ''
    return note(mark, `${name} was not read: ${error.message}. ${hintFor(error, name)}${likewise}`)
  })
  return clusterError ? [note(mark, `the cluster may have more nodes: ${clusterError.message}`), ...nodes] : nodes
}

function rotationNotes({ caRotation }: ClusterStatus): string[] {
  if (!caRotation) return []
  const { cas, detail } = clusterRotationStatus(caRotation)
  const what = `a CA rotation (${namesOf(cas).join(', ')}) began on ${day(new Date(caRotation.began))}`
  return [
    note(
      colour.yellow('!'),
      `${what}, and is at the stage ${caRotation.stage} (${detail}). Automatic renewal is paused.`,
    ),
  ]
}

function tallyLine(report: ClusterStatus, rows: readonly StatusRow[]): string {
  const counts = [...groupBy(rows, ({ status }) => status)].map(([status, { length }]) => `${length} ${status}`)
  const nodes = distinct(report.rows.map(({ node }) => node)).filter(Boolean)
  const seen = `${plural(rows.length, 'certificate')} on ${plural(nodes.length, 'node')}`
  const unread = report.unseen.length > 0 ? ` ${plural(report.unseen.length, 'node')} could not be read.` : ''
  return `${seen}${counts.length > 0 ? ': ' : ''}${counts.join(', ')}.${unread}`
}

/** The most urgent step is the last line. */
function nextSteps(report: ClusterStatus, repairs: readonly Repair[]): string[] {
  const [first, ...later] = groupBy(repairs, ({ remedy }) => remedy)
  const laterLine = ([remedy, group]: [string, Repair[]]): string =>
    `Later, for ${printable(names(group.map(({ row }) => labelOf(row))))}:\n  ${printable(remedy)}`
  const rotate = report.caRotation && clusterRotationStatus(report.caRotation, report.accessFlags).next
  const isOmitted = rotate && !repairs.some(({ remedy }) => remedy === rotate)
  const rotationLines = isOmitted ? [`The CA rotation continues with:\n  ${printable(rotate)}`] : []
  if (first) return [...later.map(laterLine), ...rotationLines, nextLine(first[0])]
  if (!isComplete(report)) return [nextLine('mend what is marked ?, and run this again')]
  if (rotate) return [nextLine(rotate)]
  const soonest = report.rows.find(({ kind, name }) => kind === 'leaf' && name !== 'kubelet.conf')?.certificate
  if (!soonest) return ['Nothing is due.']
  return [
    `Nothing is due yet. Unless the renewer of certlet setup is installed, run this before ${day(soonest.notAfter)}:`,
    `  ${printable(renewCommand(report, { onlyDue: true }))}`,
  ]
}

function atMost(limit: number, notes: string[]): string[] {
  const rest = notes.length - limit
  return rest > 0 ? [...notes.slice(0, limit), `  and ${rest} more; --verbose lists them`] : notes
}

const note = (mark: string, text: string): string => `${mark} ${wrap(text, WIDTH - 2).join('\n  ')}`

/** Breaks at spaces. A longer word keeps a line to itself. */
const wrap = (text: string, width = WIDTH): string[] =>
  printable(text).match(new RegExp(`\\S.{0,${width - 1}}(?= |$)|\\S+`, 'g')) ?? []
