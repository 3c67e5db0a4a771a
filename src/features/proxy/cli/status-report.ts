import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { coverageJson, coverageLines } from '../../../core/cli/coverage.js'
import { errorJson, hintFor, tally } from '../../../core/cli/results.js'
import { fields } from '../../../core/cli/table.js'
import { describeSource } from '../../../core/proxy/values.js'
import { hasGaps } from '../../../core/rollout/coverage.js'
import type { Coverage } from '../../../core/rollout/result.js'
import { groupBy } from '../../../lib/collections.js'
import { listed, printable, shorten } from '../../../lib/text.js'
import type { ProxyConfig } from '../config.js'
import type { UnitProxy } from '../node/facts.js'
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

export function statusReport(survey: ProxyStatus & Coverage, caFile: string | undefined, verbose: boolean): Report {
  const { wanted, noProxy, notCompared, warnings, nodes } = survey
  const settings = wanted && {
    httpsProxy: wanted.https?.origin ?? null,
    httpProxy: wanted.http?.origin ?? null,
    noProxy,
    caFile: caFile ?? null,
    credentials: wanted.source ?? null,
  }
  const cautions = notCompared ? [...warnings, `the credentials were not compared: ${notCompared}`] : warnings
  const paragraphs = [
    wanted ? settingsText(wanted, noProxy, caFile, verbose) : 'No proxy is set. To set one: certlet proxy set --help',
    cautions.map((text) => `${colour.yellow('!')} ${printable(text)}`).join('\n'),
    ...(nodes.length > 0 ? [nodesText(nodes, verbose), conclusion(nodes)] : []),
    coverageLines(survey).join('\n'),
  ]
  return {
    json: {
      settings: settings ?? null,
      credentialsCompared: wanted?.source !== undefined && !notCompared && nodes.some(({ units }) => units.length > 0),
      warnings: cautions,
      nodes: nodes.map(nodeJson),
      ...coverageJson(survey),
    },
    text: paragraphs.filter((text) => text !== '').join('\n\n'),
    failed:
      hasGaps(survey) ||
      notCompared !== undefined ||
      nodes.some(({ status, error }) => status === 'drift' || error !== undefined),
  }
}

function nodeJson({ name, status, units, drift, detail, error }: NodeProxyStatus): object {
  const unitJson = ({ unit, state, managed, running, foreign }: UnitProxy): object => {
    const { httpsProxy = null, httpProxy = null, noProxy = null } = running
    return { unit, state, managed, httpsProxy, httpProxy, noProxy, foreign }
  }
  return { name, status, units: units.map(unitJson), drift, detail: detail ?? null, error: errorJson(error, name) }
}

function settingsText(wanted: ProxyConfig, noProxy: string[], caFile: string | undefined, verbose: boolean): string {
  const { https, http, source } = wanted
  return fields([
    ['HTTPS_PROXY', https?.origin ?? 'none'],
    ['HTTP_PROXY', http?.origin ?? 'none'],
    ['NO_PROXY', `${listed(noProxy, verbose ? noProxy.length : MAX_ENTRIES)}; and each node's own names`],
    ['Credentials', source ? `from ${describeSource(source)}` : 'none'],
    ['CA', caFile ?? 'none'],
  ])
}

/** Nodes of which the same is to be said share a paragraph. */
function nodesText(nodes: readonly NodeProxyStatus[], verbose: boolean): string {
  const order = Object.keys(MARKS)
  const described = nodes
    .toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status))
    .map((node) => ({ ...node, lines: nodeLines(node, verbose) }))
  // Errors name addresses, so no two would read the same.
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

function runsWith({ state, running: { httpsProxy, httpProxy } }: UnitProxy): string {
  if (state !== 'running') return state
  if (httpsProxy && httpsProxy === httpProxy) return `runs with ${shorten(httpsProxy)}`
  const each = [httpsProxy && `${shorten(httpsProxy)} for HTTPS`, httpProxy && `${shorten(httpProxy)} for HTTP`]
  return `runs with ${each.filter(Boolean).join(', ') || 'no proxy'}`
}

function conclusion(nodes: readonly NodeProxyStatus[]): string {
  const advice = nodes.some(({ status }) => status === 'drift') ? '\nTo mend the drift: certlet proxy apply' : ''
  return tally(nodes.map(({ status }) => status)) + advice
}
