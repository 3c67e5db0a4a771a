import type { Report } from '../../../core/cli/command.js'
import { DRY_RUN } from '../../../core/cli/messages.js'
import { runReport } from '../../../core/cli/results.js'
import { table } from '../../../core/cli/table.js'
import { hasLogin, managerOf } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { listed, printable } from '../../../lib/text.js'
import type { EditReport } from '../edit.js'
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

export function changeLine(name: string, { field, from, to }: EditReport['changes'][number]): string {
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
