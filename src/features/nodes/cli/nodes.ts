import { table } from '../../../core/cli/table.js'
import { hasLogin, managerOf } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'

/** A node's entry as JSON. A null stands for "whatever ~/.ssh/config says". */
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
