import type { Report } from '../../../core/cli/command.js'
import { listed, plural, printable } from '../../../lib/text.js'
import type { ImportReport } from '../import.js'
import type { Fields } from '../inventory/model.js'
import type { PlannedNode } from '../inventory/plan.js'
import type { takeBackAfterImport } from '../prune.js'
import { nodeJson, nodeTable } from './nodes.js'

/** Past this many, new nodes are counted and not shown. A change always is shown. */
const MAX_ROWS = 50

const actionOf = ({ before, changes }: PlannedNode) =>
  !before ? 'added' : changes.length > 0 ? 'changed' : 'unchanged'
const shown = (value: unknown): string => printable(String(value ?? '')) || '(none)'
const namesOf = (nodes: readonly { name: string }[]): string[] => nodes.map(({ name }) => name)

type TakenBack = Awaited<ReturnType<typeof takeBackAfterImport>>

export function importReport(report: ImportReport, taken: TakenBack, defaults: Fields, dryRun: boolean): Report {
  const having = (action: string) => report.planned.filter((each) => actionOf(each) === action).map(({ node }) => node)
  const [added, changed, unchanged] = [having('added'), having('changed'), having('unchanged')]
  const { passedOver, caKeyNodes, cluster } = report
  const pruned = namesOf(report.pruned)
  const absent = pruned.length > 0 ? [] : namesOf(report.absent)
  const changes = report.planned.flatMap(({ node, changes }) => changes.map((each) => ({ name: node.name, ...each })))
  const warnings = [...warningsOf(report, defaults), ...taken.warnings]

  const counts = `${added.length} added, ${changed.length} changed, ${unchanged.length} unchanged`
  const line = (label: string, items: readonly string[], limit = Number.POSITIVE_INFINITY) =>
    items.length > 0 ? [`${label}: ${listed(items, limit)}`] : []
  const lines = [
    ...(cluster ? [`Read from context ${printable(cluster.context)} at ${cluster.server}`] : []),
    ...(added.length > 0 ? [nodeTable(added.slice(0, MAX_ROWS))] : []),
    ...(added.length > MAX_ROWS ? [`and ${added.length - MAX_ROWS} more`] : []),
    ...changes.map(({ name, field, from, to }) => `${name}: ${field}: ${shown(from)} → ${shown(to)}`),
    ...line('Pruned', pruned),
    ...line(
      'Passed over',
      passedOver.map(({ name, reason }) => `${name} (${reason})`),
    ),
    ...line('Recorded, not a node in the source, and left (--prune drops them)', absent, 10),
    ...warnings.map((warning) => `! ${warning}`),
    `${plural(report.planned.length, 'node')}: ${counts}${pruned.length > 0 ? `; ${pruned.length} pruned` : ''}.`,
    caKeyNodes.length > 0 ? `The CA key goes to: ${caKeyNodes.join(', ')}` : 'No node gets the CA key.',
  ]
  if (dryRun) lines.push('This was a dry run: nothing was changed.')
  else if (added.length + changed.length > 0)
    lines.push(`${taken.reached.length > 0 ? '' : 'No node was touched. '}Next: certlet certs rotate --if-needed`)

  const nodes = report.planned.map((each) => ({ ...nodeJson(each.node), action: actionOf(each) }))
  const actions = { added: namesOf(added), changed: namesOf(changed), unchanged: namesOf(unchanged) }
  const json = {
    nodes,
    ...actions,
    changes,
    pruned,
    absent,
    passedOver,
    caKeyNodes,
    warnings,
    dryRun,
    ...(cluster && { cluster }),
  }
  return { json, text: lines.join('\n') }
}

function warningsOf(report: ImportReport, defaults: Fields): string[] {
  const about = (test: (each: PlannedNode) => unknown) => report.planned.filter(test).map(({ node }) => node.name)
  const changed = ({ changes }: PlannedNode, name: string) => changes.some(({ field }) => field === name)
  const raised = about((each) => each.listed.addresses && changed(each, 'role') && each.node.role === 'control-plane')
  const moved = about((each) => changed(each, 'target'))
  const aliases = report.planned
    .filter((each) => each.listed.name !== each.node.name)
    .map((each) => `${each.listed.name} is ${each.node.name}`)
  const overruled = (['user', 'port', 'identity', 'bastion'] as const).flatMap((field) => {
    if (defaults[field] === undefined) return []
    const names = about(
      ({ node, listed }) => node[field] !== undefined && node[field] !== defaults[field] && !(field in listed.fields),
    )
    return names.length > 0 ? [`--${field} is only a default, so these keep the recorded one: ${listed(names)}`] : []
  })
  return [
    ...report.notices,
    ...overruled,
    ...(aliases.length > 0 ? [`by their InternalIP, these Nodes are recorded nodes: ${listed(aliases, 10)}`] : []),
    ...(moved.length > 0
      ? [`the target of ${listed(moved)} changed; another machine there needs certlet node bootstrap NAME --replace`]
      : []),
    ...report.keptTargets.map(
      ({ name, target, internalIp }) =>
        `${name} keeps its target ${target}, although its Node says ${internalIp}. ` +
        `To follow it: certlet node edit ${name} --target ${internalIp}`,
    ),
    ...raised.map(
      (name) =>
        `${name} was a worker, and its Node's label makes it a control plane. ` +
        `If that is wrong: certlet node edit ${name} --role worker`,
    ),
  ]
}
