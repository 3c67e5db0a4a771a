// One node's part in a renewal or a rollback.
import type { Role } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import type { NodeResult, Outcome } from '../../../core/rollout/result.js'
import { namesOf } from '../../../lib/collections.js'
import { listed } from '../../../lib/text.js'
import { CA_NAMES } from '../ca/record.js'
import { inspectPki } from '../inventory/inspect.js'
import type { NodePki, Replacement } from '../model.js'
import { type ChangeOptions, certificatesChange } from './change.js'
import type { Unattended } from './plan.js'
import { wordsOf } from './proof.js'
import { finishUnfinished } from './unfinished.js'

/** Ends the change that a killed run left, if there is one. Returns the node as it is afterwards. */
export async function afterUnfinished(
  node: RemoteNode,
  pki: NodePki,
  role: Role,
  unattended?: Unattended,
): Promise<NodePki> {
  const applied = await finishUnfinished(node, pki, unattended)
  if (applied?.state === 'unsure') throw applied.error
  return applied ? inspectPki(node, role) : pki
}

export interface Step extends ChangeOptions {
  pki: NodePki
  replacements: readonly Replacement[]
  /** What to report once it is proven. */
  outcome: Outcome
}

export async function changeCertificates(node: RemoteNode, task: NodeTask, step: Step): Promise<NodeResult> {
  const { pki, replacements, outcome, ...options } = step
  const { name } = node.spec
  const applied = await task.apply(certificatesChange(node, pki, replacements, options))
  const keptGroups = wordsOf(applied.report?.values.get('kept'))
  const kept = [...CA_NAMES, ...namesOf(pki.leaves)].filter((group) => keptGroups.includes(group))
  if (kept.length > 0) task.warnings.push(`not undone, since the earlier ones have expired: ${listed(kept, 15)}`)
  if (applied.state === 'undone') return { name, outcome: 'undone', error: applied.error }
  if (applied.state === 'unsure') return { name, outcome: 'failed', error: applied.error }
  const certificates = replacements.map(({ leaf, chain }) => ({ name: leaf.name, notAfter: chain[0].notAfter }))
  if (applied.state === 'staged') return { name, outcome: 'installed', certificates }
  const { restarted, unproven, error } = applied.proof
  task.warnings.push(...unproven)
  if (!error) return { name, outcome: replacements.length > 0 ? outcome : 'changed', certificates, restarted }
  // The files stay, but the node does not work, so the rollout must not count it as proven.
  task.verdict = 'failed'
  return { name, outcome: 'installed', certificates, restarted, error }
}
