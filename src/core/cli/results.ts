import type { CertletError } from '../../lib/errors.js'
import { day, listed, plural, printable } from '../../lib/text.js'
import type { CertificateSummary, NodeResult, Outcome, RunReport } from '../rollout/result.js'
import { stderrColour as colour } from './colour.js'
import type { Report } from './command.js'
import { coverageJson, coverageLines } from './coverage.js'
import { errorLines } from './error.js'

const PROOFS = {
  direct: 'a direct handshake',
  tunnel: 'a handshake through the tunnel',
  node: 'a handshake from the node',
}

const STOPS = {
  failures: 'Stopped: past what --max-failures allows.',
  interrupted: 'Stopped by an interrupt.',
  busy: 'Stopped: another run is working on this cluster.',
  credentials: 'Stopped: the proxy refused the credentials, and more tries could lock the account.',
}

export const hintFor = ({ hint }: CertletError, name: string): string => hint.replace(/\bNAME\b/g, name)

/** What is said of a node as it finishes. */
export function resultLines(result: NodeResult, verbose: boolean): string[] {
  const { name, outcome, error, certificate, proxy, leftOut = [], warnings = [] } = result
  const lines = warnings.map((warning) => `${colour.yellow('!')} ${name}: ${printable(warning)}`)
  if (error) {
    const state = outcome === 'failed' ? '' : outcome === 'rolled-back' ? 'rolled back: ' : `${outcome}, but `
    const part = proxy && proxy.outcome !== 'not-started' ? `proxy ${proxy.outcome.replace('-', ' ')}: ` : ''
    const about = part && proxy?.outcome === outcome ? part : state + part
    lines.push(errorLines(`${name}: ${about}${error.message}`, hintFor(error, name)))
  } else if (outcome !== 'not-started' && !result.plan) {
    lines.push(`${markOf(outcome)} ${name}: ${printable(describe(result))}`)
    if (proxy) lines.push(`${markOf(proxy.outcome)} ${name}: proxy ${printable(describe({ name, ...proxy }))}`)
  }
  if (!verbose) return lines
  if (certificate) lines.push(colour.dim(`  names: ${printable(certificate.sans.join(', '))}`))
  for (const [reason, items] of groupBy(leftOut, (item) => item.reason)) {
    lines.push(
      colour.dim(
        printable(
          `  left out ${listed(
            items.map((item) => item.name),
            5,
          )}: ${reason}`,
        ),
      ),
    )
  }
  return lines
}

const markOf = (outcome: Outcome): string =>
  outcome === 'skipped' ? colour.dim('–') : outcome === 'installed' ? colour.yellow('●') : colour.green('✔')

function describe({ outcome, certificate, proof, detail, restarted = [] }: NodeResult): string {
  const facts = [
    restarted.length > 0 && `restarted ${restarted.join(', ')}`,
    certificate && `valid until ${day(certificate.notAfter)}`,
    proof && `proven by ${PROOFS[proof]}`,
  ]
  const known = facts.filter(Boolean).join(', ')
  return `${outcome.replace('-', ' ')}${known && `; ${known}`}${detail ? ` (${detail})` : ''}`
}

export function groupBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>()
  for (const item of items) {
    const group = groups.get(keyOf(item)) ?? []
    groups.set(keyOf(item), group)
    group.push(item)
  }
  return groups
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

function certificateFields({ certificate, proof, proxy }: NodeResult): object {
  return {
    ...certificateJson(certificate),
    proof: proof ?? null,
    proxy: proxy && { ...proxy, detail: proxy.detail ?? null },
  }
}

/** `fieldsOf` gives the JSON fields that depend on what the run changes. */
export function runReport(report: RunReport, dryRun: boolean, fieldsOf = certificateFields): Report {
  const { nodes, stopped, coverage } = report
  const json = nodes.map((node) => {
    const { name, outcome, detail = null, warnings = [], error, plan } = node
    return { name, outcome, ...fieldsOf(node), detail, warnings, error: errorJson(error, name), plan }
  })
  const lines = dryRun ? planLines(nodes) : summaryLines(report)
  const gaps = coverage ? coverageLines(coverage) : []
  return {
    json: { nodes: json, dryRun, stopped: stopped ?? null, ...(coverage && coverageJson(coverage)) },
    text: [...lines.map(printable), ...gaps].join('\n'),
    failed: gaps.length > 0 || nodes.some(({ error, outcome, plan }) => error || (outcome === 'not-started' && !plan)),
  }
}

function planLines(nodes: readonly NodeResult[]): string[] {
  const lines = nodes.flatMap(({ name, plan, detail }) => {
    if (!plan) return []
    const why = detail ? ` (${detail})` : ''
    return plan.length === 0 ? [`${name}: nothing to do${why}`] : [`${name}${why}:`, ...plan.map((step) => `  ${step}`)]
  })
  return [...lines, 'This was a dry run: nothing was changed.']
}

/** "5 nodes: 4 ok, 1 stale". */
export function tally(states: readonly string[]): string {
  const counts = [...groupBy(states, (state) => state)].map(([state, { length }]) => `${length} ${state}`)
  return `${plural(states.length, 'node')}${counts.length > 0 ? ': ' : ''}${counts.join(', ')}`
}

function summaryLines({ nodes, stopped, resumable }: RunReport): string[] {
  const lines = [tally(nodes.map(({ outcome }) => outcome.replace('-', ' ')))]
  if (nodes.length === 1) return lines
  const failures = nodes.filter(({ error }) => error)
  for (const [code, group] of groupBy(failures, ({ error }) => error?.code ?? '')) {
    const [first] = group
    lines.push(
      `  ${code}: ${listed(
        group.map(({ name }) => name),
        20,
      )}`,
      `    ${first?.name}: ${first?.error?.message}`,
    )
  }
  if (stopped && nodes.some(({ outcome }) => outcome === 'not-started')) {
    lines.push(STOPS[stopped])
  }
  if (resumable && (failures.length > 0 || nodes.some(({ outcome }) => outcome === 'not-started'))) {
    lines.push('To go on with the nodes that are left, run the command again with --resume.')
  }
  return lines
}
