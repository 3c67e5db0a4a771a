import type { Report } from '../../../core/cli/command.js'
import { DRY_RUN } from '../../../core/cli/messages.js'
import { runReport } from '../../../core/cli/results.js'
import { table } from '../../../core/cli/table.js'
import { hasLogin, managerOf } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { namesOf } from '../../../lib/collections.js'
import { listed, plural, printable } from '../../../lib/text.js'
import type { EditReport } from '../edit.js'
import type { ImportReport } from '../import.js'
import type { Fields } from '../inventory/model.js'
import type { PlannedNode } from '../inventory/plan.js'
import type { RemoveReport } from '../remove.js'

/** A null means that ~/.ssh/config decides. */
export function nodeJson(node: NodeSpec): object {
  const { name, target, role, user = null, port = null, extraSans, via, bastion = null } = node
  return { name, target, role, user, port, extraSans, via, bastion, managedBy: managerOf(node) }
}

export function nodeTable(nodes: readonly NodeSpec[]): string {
  return table(
    ['NAME', 'ROLE', 'TARGET', 'VIA', 'USER', 'PORT', 'EXTRA SANS'],
    nodes.map((node) => [
      node.name,
      node.role,
      node.target,
      hasLogin(node) ? node.via : managerOf(node),
      node.user ?? '-',
      String(node.port ?? '-'),
      node.extraSans.join(',') || '-',
    ]),
  )
}

function changeLine(name: string, { field, from, to }: EditReport['changes'][number]): string {
  const shown = (value: unknown): string => printable(String(value ?? '')) || '(none)'
  return `${name}: ${field}: ${shown(from)} → ${shown(to)}`
}

export function editReport({ nodes, changes, needsRotation, notices, moved }: EditReport, dryRun: boolean): Report {
  const name = nodes[0]?.name ?? ''
  const lines = [...(nodes.length === 1 ? changes.map((change) => changeLine(name, change)) : []), ...notices]
  if (moved) {
    const entries = new Map(nodes.map((node) => [node.name, nodeJson(node)]))
    const rollout = runReport(moved, dryRun)
    const json = rollout.json as { nodes: { name: string }[] }
    return {
      ...rollout,
      json: { ...json, nodes: json.nodes.map((node) => ({ ...entries.get(node.name), ...node })), changes, notices },
      text: [...lines, rollout.text].join('\n'),
    }
  }
  if (changes.length === 0) lines.unshift(`${name}: nothing to change`)
  if (dryRun) lines.push(DRY_RUN)
  else if (needsRotation) lines.push(`To update its certificate: certlet certs rotate ${name}`)
  return { json: { nodes: nodes.map(nodeJson), changes, notices, dryRun }, text: lines.join('\n') }
}

export function removeReport(report: RemoveReport, dryRun: boolean, restore: boolean): Report {
  const { removed } = report
  const { json, text, failed } = runReport(report, dryRun)
  const lines = dryRun || failed ? [text] : []
  if (removed.length > 0) lines.push(`Removed ${listed(removed)}.`)
  if (failed && restore && !dryRun)
    lines.push('A node that was not restored stays recorded. To remove it anyway, leave out --restore.')
  return { json: { ...json, removed }, text: lines.join('\n'), failed }
}

/** New nodes beyond this many are only counted. Changes are always shown. */
const MAX_ROWS = 50

const actionOf = ({ before, changes }: PlannedNode) =>
  !before ? 'added' : changes.length > 0 ? 'changed' : 'unchanged'

export function importReport(report: ImportReport, defaults: Fields, dryRun: boolean): Report {
  const { planned, pruned, passedOver, caKeyNodes, cluster } = report
  const nodesWith = (action: string) => planned.filter((each) => actionOf(each) === action).map(({ node }) => node)
  const [added, changed, unchanged] = [nodesWith('added'), nodesWith('changed'), nodesWith('unchanged')]
  const absent = pruned.length > 0 ? [] : namesOf(report.absent)
  const changes = planned.flatMap(({ node, changes }) => changes.map((each) => ({ name: node.name, ...each })))
  const warnings = warningsOf(report, defaults)

  const counts = `${added.length} added, ${changed.length} changed, ${unchanged.length} unchanged`
  const skipped = passedOver.map(({ name, reason }) => `${name} (${reason})`)
  const lines = [
    cluster && `Read from context ${printable(cluster.context)} at ${cluster.server}`,
    added.length > 0 && nodeTable(added.slice(0, MAX_ROWS)),
    added.length > MAX_ROWS && `and ${added.length - MAX_ROWS} more`,
    ...changes.map((change) => changeLine(change.name, change)),
    pruned.length > 0 && `Pruned: ${pruned.join(', ')}`,
    skipped.length > 0 && `Skipped: ${skipped.join(', ')}`,
    absent.length > 0 &&
      `Kept, although the source does not list them as nodes (--prune removes them): ${listed(absent)}`,
    ...warnings.map((warning) => `! ${warning}`),
    `${plural(planned.length, 'node')}: ${counts}${pruned.length > 0 ? `; ${pruned.length} pruned` : ''}.`,
    caKeyNodes.length > 0 ? `The CA key goes to: ${caKeyNodes.join(', ')}` : 'No node gets the CA key.',
  ].filter(Boolean)
  if (dryRun) lines.push(DRY_RUN)
  else if (added.length + changed.length > 0)
    lines.push(`${report.secretNotices.size > 0 ? '' : 'No node was touched. '}Next: certlet certs rotate --if-needed`)

  const nodes = planned.map((each) => ({ ...nodeJson(each.node), action: actionOf(each) }))
  const actions = { added: namesOf(added), changed: namesOf(changed), unchanged: namesOf(unchanged) }
  return {
    json: { nodes, ...actions, changes, pruned, absent, passedOver, caKeyNodes, warnings, dryRun, cluster },
    text: lines.join('\n'),
  }
}

function warningsOf(report: ImportReport, defaults: Fields): string[] {
  const namesWhere = (test: (each: PlannedNode) => unknown) => report.planned.filter(test).map(({ node }) => node.name)
  const changed = ({ changes }: PlannedNode, name: string) => changes.some(({ field }) => field === name)
  const promoted = namesWhere(
    (each) => each.listed.addresses && changed(each, 'role') && each.node.role === 'control-plane',
  )
  const moved = namesWhere((each) => changed(each, 'target'))
  const aliases = report.planned
    .filter((each) => each.listed.name !== each.node.name)
    .map((each) => `${each.listed.name} is ${each.node.name}`)
  const unusedDefaults = (['user', 'port', 'identity', 'bastion'] as const).flatMap((field) => {
    if (defaults[field] === undefined) return []
    const names = namesWhere(
      ({ node, listed }) => node[field] !== undefined && node[field] !== defaults[field] && !(field in listed.fields),
    )
    return names.length > 0 ? [`--${field} is only a default, so these keep the recorded one: ${listed(names)}`] : []
  })
  return [
    ...report.notices,
    ...unusedDefaults,
    ...(aliases.length > 0 ? [`these Nodes match recorded nodes by their InternalIP: ${listed(aliases)}`] : []),
    ...(moved.length > 0
      ? [`the target of ${listed(moved)} changed; another machine there needs certlet node bootstrap NAME --replace`]
      : []),
    ...promoted.map(
      (name) =>
        `${name} was a worker, and its Node's label makes it a control plane. ` +
        `If that is wrong: certlet node edit ${name} --role worker`,
    ),
    ...[...report.secretNotices].flatMap(([name, notices]) => notices.map((notice) => `${name} ${notice}`)),
  ]
}
