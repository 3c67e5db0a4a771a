// One node's rollback: the same change as a renewal, with the earlier pairs as its replacements.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import type { CaTarget } from '../ca/targets.js'
import { type Activation, planActivation } from '../change/plan.js'
import { changeCertificates } from '../change/step.js'
import { readPrevious } from '../files/previous.js'
import type { NodePki } from '../model.js'
import { chooseRollback, type RollbackChoice } from './choose.js'

export interface RollbackRules {
  force: boolean
  targets: readonly CaTarget[]
}

export interface RollbackPlan extends RollbackChoice {
  pki: NodePki
  activation: Activation
  force: boolean
}

/** Changes nothing. Throws unless the node can go back at least in part, or has done so already. */
export async function planRollback(
  node: RemoteNode,
  pki: NodePki,
  { force, targets }: RollbackRules,
): Promise<RollbackPlan> {
  const pairs = await readPrevious(node, pki)
  if (pairs.length === 0) {
    const hint = 'Only a renewal by certlet cluster renew can be rolled back.'
    throw new CertletError('no-previous-pair', 'the node has no certificates from before a renewal', hint)
  }
  const choice = chooseRollback(pki, pairs, targets, new Date())
  const fault = choice.replacements.length > 0 ? pki.faults[0] : choice.refusal
  if (fault) throw fault
  return { ...choice, pki, force, activation: planActivation(pki, choice.replacements, { force }) }
}

export async function rollBackNode(
  node: RemoteNode,
  task: NodeTask,
  { pki, replacements, warnings, refusal, activation, force }: RollbackPlan,
  dryRun: boolean,
): Promise<NodeResult> {
  const { name } = node.spec
  if (replacements.length === 0) {
    const detail = 'it has the certificates from before its last renewal already'
    return { name, outcome: 'skipped', detail, ...(dryRun && { plan: [] }) }
  }
  task.warnings.push(...warnings)
  if (dryRun) {
    const steps = replacements.map(
      ({ leaf, chain }) => `put back the ${leaf.name} that is valid until ${day(chain[0].notAfter)}`,
    )
    const plan = [...steps, ...activation.restarts.map((component) => `restart ${component}`)]
    return { name, outcome: 'not-started', plan, error: refusal }
  }
  const result = await changeCertificates(node, task, { pki, replacements, outcome: 'rolled-back', force })
  return { ...result, error: result.error ?? refusal }
}
