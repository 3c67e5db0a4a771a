import { groupBy, namesOf } from '../../lib/collections.js'
import { formatDuration } from '../../lib/duration.js'
import type { CertletError } from '../../lib/errors.js'
import { day, listed, plural, printable } from '../../lib/text.js'
import type { CertificateSummary, NodeResult, Outcome, RunReport } from '../rollout/result.js'
import { describeEstimate } from '../rollout/time-left.js'
import { stderrColour as colour } from './colour.js'
import type { Report } from './command.js'
import { coverageJson, coverageLines } from './coverage.js'
import { DRY_RUN } from './messages.js'

const PROOFS = {
  direct: 'a direct handshake',
  tunnel: 'a handshake through the tunnel',
  node: 'a handshake from the node',
}

const STOPS = {
  failures: 'Stopped: more nodes failed than --max-failures allows.',
  interrupted: 'Stopped by an interrupt.',
  busy: 'Stopped: another run is working on this cluster.',
  'control-plane': 'Stopped: a control plane failed, so the remaining nodes were left as they are.',
  credentials: 'Stopped: the proxy refused the credentials, and more tries could lock the account.',
}

export const hintFor = ({ hint }: CertletError, name: string): string => hint.replace(/\bNAME\b/g, name)

const wordsFor = (outcome: Outcome): string =>
  outcome === 'undone' ? 'failed, and was undone' : outcome.replace('-', ' ')

const jsonOutcome = (outcome: Outcome): Outcome => (outcome === 'undone' ? 'rolled-back' : outcome)

/** What went wrong on a node, and in what state that leaves it. */
export function failureText({ outcome, proxy }: NodeResult, { message }: CertletError): string {
  const state = outcome === 'failed' ? '' : `${wordsFor(outcome)}${outcome === 'undone' ? ':' : ', but'} `
  if (!proxy || proxy.outcome === 'not-started') return state + message
  return `${proxy.outcome === outcome ? '' : state}proxy ${wordsFor(proxy.outcome)}: ${message}`
}

/** None for a node that was not started, or only planned. */
export function successLines(result: NodeResult): string[] {
  const { name, outcome, proxy, plan } = result
  if (outcome === 'not-started' || plan) return []
  return [
    `${markOf(outcome)} ${name}: ${printable(describe(result))}`,
    ...(proxy ? [`${markOf(proxy.outcome)} ${name}: proxy ${printable(describe({ name, ...proxy }))}`] : []),
  ]
}

export function verboseLines({ certificate, leftOut = [] }: NodeResult): string[] {
  const omitted = [...groupBy(leftOut, ({ reason }) => reason)].map(
    ([reason, items]) => `left out ${listed(namesOf(items), 5)}: ${reason}`,
  )
  const names = certificate ? [`names: ${certificate.sans.join(', ')}`] : []
  return [...names, ...omitted].map((line) => colour.dim(`  ${printable(line)}`))
}

const MARKS: Partial<Record<Outcome, string>> = { skipped: colour.dim('–'), installed: colour.yellow('●') }
const markOf = (outcome: Outcome): string => MARKS[outcome] ?? colour.green('✔')

function describe(result: NodeResult): string {
  const { outcome, certificate, certificates = [], proof, detail, restarted = [], reloaded } = result
  const [first] = certificate ? [certificate] : certificates.toSorted((a, b) => +a.notAfter - +b.notAfter)
  const which = certificates.length > 2 ? plural(certificates.length, 'certificate') : namesOf(certificates).join(', ')
  const facts = [
    first && `valid until ${day(first.notAfter)}`,
    restarted.length > 0 && `restarted ${restarted.join(', ')}`,
    reloaded && 'reloaded with no restart',
    proof && `proven by ${PROOFS[proof]}`,
  ]
  return [[`${wordsFor(outcome)} ${which}`.trim(), ...facts].filter(Boolean).join(', '), detail]
    .filter(Boolean)
    .join('; ')
}

/** "2027-03-01 (in 58d)". */
export function describeExpiry(notAfter: Date): string {
  const left = notAfter.getTime() - Date.now()
  return `${day(notAfter)} (${left < 0 ? `${formatDuration(left)} ago` : `in ${formatDuration(left)}`})`
}

export function certificateJson(certificate: CertificateSummary | undefined): object {
  return {
    notAfter: certificate?.notAfter.toISOString() ?? null,
    sans: certificate?.sans ?? [],
    serial: certificate?.serial ?? null,
  }
}

export function errorJson(error: CertletError | undefined, name: string): object | undefined {
  return error && { code: error.code, message: error.message, hint: hintFor(error, name) }
}

function certificateFields({ certificate, proof, reloaded = false, proxy }: NodeResult): object {
  return {
    ...certificateJson(certificate),
    proof: proof ?? null,
    reloaded,
    proxy: proxy && { ...proxy, outcome: jsonOutcome(proxy.outcome), detail: proxy.detail ?? null },
  }
}

/** `fieldsOf` gives the JSON fields that depend on what the run changes. */
export function runReport(report: RunReport, dryRun: boolean, fieldsOf = certificateFields): Report {
  const { nodes, stopped, coverage } = report
  const json = nodes.map((node) => ({
    name: node.name,
    outcome: jsonOutcome(node.outcome),
    ...fieldsOf(node),
    detail: node.detail ?? null,
    warnings: node.warnings ?? [],
    error: errorJson(node.error, node.name),
    plan: node.plan,
  }))
  const lines = dryRun ? planLines(report) : summaryLines(report)
  const gaps = coverage ? coverageLines(coverage) : []
  return {
    json: { nodes: json, dryRun, stopped: stopped ?? null, ...(coverage && coverageJson(coverage)) },
    text: [...lines.map(printable), ...gaps].join('\n'),
    failed: gaps.length > 0 || nodes.some(({ error, outcome, plan }) => error || (outcome === 'not-started' && !plan)),
  }
}

function planLines({ nodes, estimate }: RunReport): string[] {
  const lines = nodes.flatMap(({ name, plan, detail }) => {
    if (!plan) return []
    const why = detail ? ` (${detail})` : ''
    return plan.length === 0 ? [`${name}: nothing to do${why}`] : [`${name}${why}:`, ...plan.map((step) => `  ${step}`)]
  })
  if (estimate) lines.push(`If each of these changes needs a restart, the run takes ${describeEstimate(estimate)}.`)
  return [...lines, DRY_RUN]
}

/** "5 nodes: 4 ok, 1 stale". */
export function tally(states: readonly string[]): string {
  const counts = [...groupBy(states, (state) => state)].map(([state, { length }]) => `${length} ${state}`)
  return `${plural(states.length, 'node')}${counts.length > 0 ? ': ' : ''}${counts.join(', ')}`
}

function summaryLines({ nodes, stopped, resumable }: RunReport): string[] {
  const lines = [tally(nodes.map(({ outcome }) => (outcome === 'undone' ? 'failed and undone' : wordsFor(outcome))))]
  if (nodes.length === 1) return lines
  const failures = nodes.filter(({ error }) => error)
  for (const [code, group] of groupBy(failures, ({ error }) => error?.code ?? '')) {
    lines.push(`  ${code}: ${listed(namesOf(group), 20)}`)
  }
  const hasUnstarted = nodes.some(({ outcome }) => outcome === 'not-started')
  if (stopped && hasUnstarted) lines.push(STOPS[stopped])
  if (resumable && (failures.length > 0 || hasUnstarted))
    lines.push('To continue with the remaining nodes, run the command again with --resume.')
  return lines
}
