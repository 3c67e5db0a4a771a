import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { coverageJson, coverageLines } from '../../../core/cli/coverage.js'
import { noticeLine } from '../../../core/cli/messages.js'
import { errorJson, hintFor, tally } from '../../../core/cli/results.js'
import { fields } from '../../../core/cli/table.js'
import { describeSource } from '../../../core/proxy/values.js'
import { hasGaps } from '../../../core/rollout/coverage.js'
import type { Coverage } from '../../../core/rollout/result.js'
import { groupBy } from '../../../lib/collections.js'
import { listed, printable, shorten } from '../../../lib/text.js'
import type { ProxyConfig } from '../config.js'
import type { UnitFacts } from '../node/facts.js'
import type { NodeProxyStatus, ProxyStatus } from '../show.js'

const MAX_GROUPS = 12
const MAX_NAMES = 5
const MAX_ENTRIES = 6
/** In the order in which they are shown. */
const MARKS: Record<NodeProxyStatus['status'], string> = {
  ok: colour.green('✔'),
  skipped: colour.dim('–'),
  drift: colour.red('✖'),
  unreachable: colour.red('✖'),
}

export function statusReport(report: ProxyStatus & Coverage, verbose: boolean): Report {
  const { config, noProxy, notCompared, warnings, nodes } = report
  const settings = config && {
    httpsProxy: config.httpsProxy ?? null,
    httpProxy: config.httpProxy ?? null,
    noProxy,
    caFile: config.caFile ?? null,
    credentials: config.credentials ?? null,
  }
  const allWarnings = notCompared ? [...warnings, `the credentials were not compared: ${notCompared}`] : warnings
  const paragraphs = [
    config ? settingsText(config, noProxy, verbose) : 'No proxy is set. To set one: certlet proxy set --help',
    allWarnings.map(noticeLine).join('\n'),
    ...(nodes.length > 0 ? [nodesText(nodes, verbose), conclusion(nodes)] : []),
    coverageLines(report).join('\n'),
  ]
  return {
    json: {
      settings: settings ?? null,
      credentialsCompared:
        config?.credentials !== undefined && !notCompared && nodes.some(({ units }) => units.length > 0),
      warnings: allWarnings,
      nodes: nodes.map(nodeJson),
      ...coverageJson(report),
    },
    text: paragraphs.filter((text) => text !== '').join('\n\n'),
    failed:
      hasGaps(report) ||
      notCompared !== undefined ||
      nodes.some(({ status, error }) => status === 'drift' || error !== undefined),
  }
}

function nodeJson({ name, status, units, drift, detail, error }: NodeProxyStatus): object {
  const unitJson = ({ unit, state, managed, running, foreign }: UnitFacts): object => {
    const [httpsProxy, httpProxy, noProxy] = [
      running.httpsProxy || null,
      running.httpProxy || null,
      running.noProxy || null,
    ]
    return { unit, state, managed, httpsProxy, httpProxy, noProxy, foreign }
  }
  return { name, status, units: units.map(unitJson), drift, detail: detail ?? null, error: errorJson(error, name) }
}

function settingsText(config: ProxyConfig, noProxy: string[], verbose: boolean): string {
  const { httpsProxy, httpProxy, credentials, caFile } = config
  return fields([
    ['HTTPS_PROXY', httpsProxy ?? 'none'],
    ['HTTP_PROXY', httpProxy ?? 'none'],
    ['NO_PROXY', `${listed(noProxy, verbose ? noProxy.length : MAX_ENTRIES)}; and each node's own names`],
    ['Credentials', credentials ? `from ${describeSource(credentials)}` : 'none'],
    ['CA', caFile ?? 'none'],
  ])
}

/** Nodes with the same findings share a paragraph. */
function nodesText(nodes: readonly NodeProxyStatus[], verbose: boolean): string {
  const order = Object.keys(MARKS)
  const described = nodes
    .toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status))
    .map((node) => ({ ...node, lines: nodeLines(node, verbose) }))
  // Error messages contain addresses, so errors are grouped by their code.
  const keyOf = ({ status, error, lines }: (typeof described)[number]): string =>
    [status, ...(error && !verbose ? [error.code] : lines)].join('\n')
  const groups = [...groupBy(described, keyOf).values()]
  const shown = verbose ? groups : groups.slice(0, MAX_GROUPS)
  const text = shown.flatMap((group) => {
    const names = group.map(({ name }) => name)
    const heading = listed(names, verbose ? names.length : MAX_NAMES)
    return group
      .slice(0, 1)
      .flatMap(({ status, error, lines }) => [
        `${MARKS[error ? 'unreachable' : status]} ${heading}: ${status}`,
        ...lines,
      ])
  })
  const rest = groups.slice(shown.length).flat().length
  return [...text, ...(rest > 0 ? [`… and ${rest} more; --verbose lists them.`] : [])].join('\n')
}

function nodeLines({ name, units, drift, detail, error }: NodeProxyStatus, verbose: boolean): string[] {
  const present = units.filter(({ unit, state }) => state !== 'absent' || drift.some((item) => item.unit === unit))
  const width = Math.max(0, ...present.map(({ unit }) => unit.length))
  const reasonsOf = (unit: string): string[] => drift.filter((item) => item.unit === unit).map(({ reason }) => reason)
  const unitLines = present.flatMap((item) => {
    const { unit, running, foreign } = item
    const lines = [
      ...(reasonsOf(unit).includes(runsWith(item)) ? [] : [runsWith(item)]),
      ...(verbose && running.noProxy ? [`NO_PROXY=${running.noProxy}`] : []),
      ...reasonsOf(unit).map((reason) => `drift: ${shorten(reason, 400)}`),
      ...foreign.map((path) => `not certlet's: ${path}`),
    ]
    return lines.map((line, index) => `${(index === 0 ? unit : '').padEnd(width)}   ${line}`)
  })
  const others = drift.filter(({ unit }) => !present.some((item) => item.unit === unit))
  return [
    ...unitLines,
    ...others.map(({ unit, reason }) => `${unit}: ${reason}`),
    ...(error ? [`${name}: ${error.message}`, hintFor(error, name)] : detail ? [detail] : []),
  ].map((line) => `  ${printable(line)}`)
}

function runsWith({ state, running: { httpsProxy, httpProxy } }: UnitFacts): string {
  if (state !== 'running') return state
  if (httpsProxy && httpsProxy === httpProxy) return `runs with ${shorten(httpsProxy)}`
  const each = [httpsProxy && `${shorten(httpsProxy)} for HTTPS`, httpProxy && `${shorten(httpProxy)} for HTTP`]
  return `runs with ${each.filter(Boolean).join(', ') || 'no proxy'}`
}

function conclusion(nodes: readonly NodeProxyStatus[]): string {
  const advice = nodes.some(({ status }) => status === 'drift') ? '\nTo fix the drift: certlet proxy apply' : ''
  return tally(nodes.map(({ status }) => status)) + advice
}
