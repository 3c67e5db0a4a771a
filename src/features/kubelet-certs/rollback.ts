import type { Context } from '../../core/context/context.js'
import { isManagedByCertlet, manageByCertletCommand, whyNotManagedByCertlet } from '../../core/folder/managers.js'
import { certificateManagerOf } from '../../core/managers/certificate-manager.js'
import { nameOfAnotherNode } from '../../core/node/drift.js'
import { refuseOtherFiles } from '../../core/node/guards.js'
import { judgeChain } from '../../core/node/health.js'
import { kubeletDownError, READ_THE_LOG } from '../../core/node/last-restart.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { ClientGuard } from '../trust/index.js'
import { planUndoOfMove } from './mode/to-files.js'
import { rememberPair } from './record.js'
import { returnTo } from './return-to.js'

export interface RollbackOptions extends RolloutOptions, PlanOptions {
  force: boolean
}

export function rollback(context: Context, options: RollbackOptions): Promise<RunReport> {
  const agenda = new RolloutPlan(
    context,
    'certs rollback',
    { ...options, includes: isManagedByCertlet },
    { force: options.force },
  )
  const [first] = agenda.excluded
  if (first && agenda.specs.length + agenda.finished.length === 0) {
    const hint = `For a new certificate, ${certificateManagerOf(first)?.replaceHint}. To go back, first: ${manageByCertletCommand(first.name)}`
    throw new InputError('not-managed', `${first.name} cannot be rolled back: ${whyNotManagedByCertlet(first)}`, hint)
  }
  const clientGuard = new ClientGuard(context)
  return rollOut(context, agenda, options, {
    work: (node, task) => rollBackNode(context, node, task, clientGuard, agenda.flags.force),
    skipReason: (spec) =>
      `${whyNotManagedByCertlet(spec)}; for a new certificate, ${certificateManagerOf(spec)?.replaceHint}`,
  })
}

async function rollBackNode(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  clientGuard: ClientGuard,
  force: boolean,
): Promise<NodeResult> {
  if (!context.dryRun) await task.waitForSlot()
  const facts = await node.history()
  const along = await planUndoOfMove(node, facts)
  if (!along) refuseOtherFiles(facts, node.settings)
  // An interrupted run may have gone back already, and a second step would be one too far.
  const there = facts.current !== '' && facts.current === task.interrupted
  if (task.interrupted && !there && facts.lastRestart.undone) {
    const cause = 'the kubelet did not stay up on the earlier pair, so the node undid the rollback by itself'
    throw new CertletError('did-not-settle', cause, READ_THE_LOG)
  }
  const pair = there ? { ...facts.installed, generation: facts.current } : facts.previous
  const [leaf, ...rest] = pair?.chain ?? []
  if (!pair || pair.broken || !leaf) {
    const hint = 'Give it a new one with: certlet certs rotate NAME'
    throw new CertletError('no-previous-pair', 'the node has no earlier pair that a kubelet could start on', hint)
  }
  if (pair.unusable && !force) {
    const hint = 'Pass --force to go back to it anyway. Or: certlet certs rotate NAME'
    throw new CertletError('previous-unusable', `with the earlier pair, ${pair.unusable}`, hint)
  }
  const expected = context.sans.expected(node, facts)
  const { status, detail } = judgeChain([leaf, ...rest], expected)
  const signedHere = status !== 'expired' && status !== 'untrusted'
  // After an aborted CA rotation, such a one still verifies by its cross-certificate.
  const abandoned = context.cas.bundle.some((ca) => leaf.isSignedBy(ca)) ? undefined : 'is from a CA that was given up'
  const objection = signedHere ? (abandoned ?? nameOfAnotherNode(leaf, expected)) : `is ${status} (${detail})`
  // A kubelet that runs on a poor certificate is better than one that does not run.
  const rescues = facts.lastRestart.leftDown && pair.generation === facts.lastRestart.lastGood
  if (objection && !force && !rescues) {
    const hint = 'Pass --force to go back to it anyway. Or: certlet certs rotate NAME'
    throw new CertletError(
      `previous-${signedHere && abandoned ? 'untrusted' : status}`,
      `the earlier certificate ${objection}`,
      hint,
    )
  }
  if (objection || status === 'san-drift') task.warnings.push(`the earlier certificate ${objection ?? detail}`)
  if (!there && pair.generation === facts.current) {
    task.warnings.push('the node had gone back already; to go one pair further, run this again')
  }
  const description = `go back to the certificate with serial ${leaf.serial}`
  const result = await returnTo(context, node, task, facts, {
    ...pair,
    description,
    along,
    clientGuard,
    force: force || rescues,
  })
  // The names of a certificate that this folder did not sign are only the node's word.
  if (!result.error && !result.plan && signedHere) {
    await rememberPair(context, node, facts, leaf, result.outcome === 'rolled-back')
  }
  return { ...result, error: result.error ?? kubeletDownError(facts) }
}
