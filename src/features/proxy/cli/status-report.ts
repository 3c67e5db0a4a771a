import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { coverageJson, coverageLines } from '../../../core/cli/coverage.js'
import { noticeLine } from '../../../core/cli/messages.js'
import { errorJson, hintFor, tally } from '../../../core/cli/results.js'
import { fields } from '../../../core/cli/table.js'
import { CREDENTIALS_VARIABLE } from '../../../core/proxy/credentials.js'
import { describeSource } from '../../../core/proxy/values.js'
import { hasGaps } from '../../../core/rollout/coverage.js'
import type { Coverage } from '../../../core/rollout/result.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { listed, printable, shorten } from '../../../lib/text.js'
import type { FleetProxy } from '../desired.js'
import type { UnitFacts } from '../node/facts.js'
import type { NodeProxyStatus, ProxyStatus } from '../show.js'

const MAX_GROUPS = 12
const MAX_NAMES = 5
const MAX_ENTRIES = 6
/** In the order in which they are shown. */
const MARKS = { ok: colour.green('✔'), skipped: colour.dim('–'), drift: colour.red('✖'), unreachable: colour.red('✖') }

export function statusReport(report: ProxyStatus & Coverage, verbose: boolean): Report {
  const { fleet, notCompared, nodes } = report
  const hasCredentials = fleet?.settings.credentials !== undefined
  const hasDrift = nodes.some(({ status }) => status === 'drift')
  const warnings = [...(fleet?.noProxy.warnings ?? [])]
  if (hasCredentials && process.env[CREDENTIALS_VARIABLE])
    warnings.push(`${CREDENTIALS_VARIABLE} overrides the recorded credentials`)
  if (notCompared) warnings.push(`the credentials were not compared: ${notCompared}`)
  const summary = tally(nodes.map(({ status }) => status)) + (hasDrift ? '\nTo fix the drift: certlet proxy apply' : '')
  const paragraphs = [
    fleet ? settingsText(fleet, verbose) : 'No proxy is set. To set one: certlet proxy set --help',
    warnings.map(noticeLine).join('\n'),
    ...(nodes.length > 0 ? [nodesText(nodes, verbose), summary] : []),
    coverageLines(report).join('\n'),
  ]
  return {
    json: {
      settings: fleet ? settingsJson(fleet) : null,
      credentialsCompared: hasCredentials && !notCompared && nodes.some(({ units }) => units.length > 0),
      warnings,
      nodes: nodes.map(nodeJson),
      ...coverageJson(report),
    },
    text: paragraphs.filter(Boolean).join('\n\n'),
    failed: hasDrift || hasGaps(report) || notCompared !== undefined || nodes.some(({ error }) => error),
  }
}

function settingsJson({ settings, noProxy }: FleetProxy): object {
  const { httpsProxy = null, httpProxy = null, caFile = null, credentials = null } = settings
  return { httpsProxy, httpProxy, noProxy: noProxy.shared, caFile, credentials }
}

function nodeJson({ name, status, units, drift, detail, error }: NodeProxyStatus): object {
  const unitJson = (one: UnitFacts): object => {
    const variables = Object.entries(one.running).map(([key, value]) => [key, value || null])
    const { unit, managed, foreign } = one
    return { unit, state: stateOf(one), managed, ...Object.fromEntries(variables), foreign }
  }
  return { name, status, units: units.map(unitJson), drift, detail: detail ?? null, error: errorJson(error, name) }
}

function stateOf({ exists, pid }: UnitFacts): string {
  if (!exists) return 'absent'
  return pid > 0 ? 'running' : 'stopped'
}

function settingsText({ settings, noProxy }: FleetProxy, verbose: boolean): string {
  return fields([
    ['HTTPS_PROXY', settings.httpsProxy ?? 'none'],
    ['HTTP_PROXY', settings.httpProxy ?? 'none'],
    ['NO_PROXY', `${listed(noProxy.shared, verbose ? Infinity : MAX_ENTRIES)}; and each node's own names`],
    ['Credentials', settings.credentials ? `from ${describeSource(settings.credentials)}` : 'none'],
    ['CA', settings.caFile ?? 'none'],
  ])
}

/** Nodes with the same findings share a paragraph. */
function nodesText(nodes: readonly NodeProxyStatus[], verbose: boolean): string {
  const order = Object.keys(MARKS)
  const sorted = nodes.toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status))
  // Error messages contain addresses, so errors are grouped by their code.
  const keyOf = (node: NodeProxyStatus): string =>
    [node.status, ...(node.error && !verbose ? [node.error.code] : nodeLines(node, verbose))].join('\n')
  const groups = [...groupBy(sorted, keyOf).values()]
  const shown = verbose ? groups : groups.slice(0, MAX_GROUPS)
  const lines = shown.flatMap((group) => {
    const first = group[0] as NodeProxyStatus
    const names = listed(namesOf(group), verbose ? Infinity : MAX_NAMES)
    return [
      `${MARKS[first.error ? 'unreachable' : first.status]} ${names}: ${first.status}`,
      ...nodeLines(first, verbose),
    ]
  })
  const hidden = nodes.length - shown.flat().length
  if (hidden > 0) lines.push(`… and ${hidden} more; --verbose lists them.`)
  return lines.join('\n')
}

function nodeLines({ name, units, drift, detail, error }: NodeProxyStatus, verbose: boolean): string[] {
  const reasonOf = (unit: string) => drift.find((item) => item.unit === unit)?.reason
  const shown = units.filter(({ unit, exists }) => exists || reasonOf(unit))
  const width = Math.max(0, ...shown.map(({ unit }) => unit.length))
  const lines = shown.flatMap((one) => {
    const reason = reasonOf(one.unit)
    const texts = [
      ...(reason === runsWith(one) ? [] : [runsWith(one)]),
      ...(verbose && one.running.noProxy ? [`NO_PROXY=${one.running.noProxy}`] : []),
      ...(reason ? [`drift: ${shorten(reason, 400)}`] : []),
      ...one.foreign.map((path) => `not certlet's: ${path}`),
    ]
    return texts.map((text, index) => `${(index === 0 ? one.unit : '').padEnd(width)}   ${text}`)
  })
  if (reasonOf('files')) lines.push(`files: ${reasonOf('files')}`)
  if (error) lines.push(`${name}: ${error.message}`, hintFor(error, name))
  else if (detail) lines.push(detail)
  return lines.map((line) => `  ${printable(line)}`)
}

function runsWith(unit: UnitFacts): string {
  const { httpsProxy, httpProxy } = unit.running
  if (unit.pid === 0) return stateOf(unit)
  if (httpsProxy && httpsProxy === httpProxy) return `runs with ${shorten(httpsProxy)}`
  const each = [httpsProxy && `${shorten(httpsProxy)} for HTTPS`, httpProxy && `${shorten(httpProxy)} for HTTP`]
  return `runs with ${each.filter(Boolean).join(', ') || 'no proxy'}`
}
