import type { Context } from '../../core/context/context.js'
import { isManagedByCertlet, manageByCertletCommand, whyNotManagedByCertlet } from '../../core/folder/managers.js'
import { certificateManagerOf } from '../../core/managers/certificate-manager.js'
import { nameOfAnotherNode } from '../../core/node/drift.js'
import { refuseOtherFiles } from '../../core/node/guards.js'
import { judgeChain } from '../../core/node/health.js'
import { kubeletDownError, READ_THE_LOG } from '../../core/node/last-restart.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { isSignedByAny } from '../../lib/x509/certificate.js'
import { ClientGuard } from '../trust/index.js'
import { planUndoOfMove } from './mode/to-files.js'
import { type KubeletJob, recordPair } from './renewal.js'
import { returnToPair } from './switch-pair.js'

interface RollbackOptions extends RolloutOptions, PlanOptions {
  force: boolean
}

const FORCE_OR_ROTATE =
  'With --force it goes back, and clients that verify kubelets may reject it. For a new one: certlet certs rotate NAME'

export function rollback(context: Context, options: RollbackOptions): Promise<RunReport> {
  const selection = { ...options, includes: isManagedByCertlet }
  const plan = new RolloutPlan(context, 'certs rollback', selection, { force: options.force })
  const [first] = plan.excluded
  if (first && plan.specs.length + plan.finished.length === 0) {
    const hint = `For a new certificate, ${certificateManagerOf(first)?.replaceHint}. To go back, first: ${manageByCertletCommand(first.name)}`
    throw new InputError('not-managed', `${first.name} cannot be rolled back: ${whyNotManagedByCertlet(first)}`, hint)
  }
  const clientGuard = new ClientGuard(context)
  return rollOut(context, plan, options, {
    work: (node, task) => rollBackNode({ context, node, task, clientGuard }, plan.flags.force),
    restartsOnlyKubelets: true,
    skipReason: (spec) =>
      `${whyNotManagedByCertlet(spec)}; for a new certificate, ${certificateManagerOf(spec)?.replaceHint}`,
  })
}

async function rollBackNode(job: KubeletJob, force: boolean): Promise<NodeResult> {
  const { context, node, task } = job
  if (!context.dryRun) await task.waitForSlot()
  const facts = await node.history()
  const mode = await planUndoOfMove(node, facts)
  if (!mode) refuseOtherFiles(facts, node.settings)
  // An interrupted run may have gone back already, and a second step would be one too far.
  const isBack = facts.current !== '' && facts.current === task.interrupted
  if (task.interrupted && !isBack && facts.lastRestart.undone) {
    const cause = 'the kubelet did not stay up on the earlier pair, so the node undid the rollback by itself'
    throw new CertletError('did-not-settle', cause, READ_THE_LOG)
  }
  const pair = isBack ? { ...facts.installed, generation: facts.current } : facts.previous
  const [leaf, ...rest] = pair?.chain ?? []
  if (!pair || pair.broken || !leaf) {
    const hint = 'Give it a new one with: certlet certs rotate NAME'
    throw new CertletError('no-previous-pair', 'the node has no earlier pair that a kubelet could start on', hint)
  }
  if (pair.unusable && !force)
    throw new CertletError('previous-unusable', `with the earlier pair, ${pair.unusable}`, FORCE_OR_ROTATE)
  const expected = context.sans.expected(node, facts)
  const { status, detail } = judgeChain([leaf, ...rest], expected)
  const signedHere = status !== 'expired' && status !== 'untrusted'
  // After an aborted CA rotation, a certificate of the abandoned CA still verifies by its cross-certificate.
  const abandoned = isSignedByAny([leaf], context.cas.bundle) ? undefined : 'is from a CA that was given up'
  const objection = signedHere ? (abandoned ?? nameOfAnotherNode(leaf, expected)) : `is ${status} (${detail})`
  // A kubelet that runs on a poor certificate is better than one that does not run.
  const rescues = facts.lastRestart.leftDown && pair.generation === facts.lastRestart.lastGood
  if (objection && !force && !rescues) {
    const code = `previous-${signedHere && abandoned ? 'untrusted' : status}`
    throw new CertletError(code, `the earlier certificate ${objection}`, FORCE_OR_ROTATE)
  }
  if (objection || status === 'san-drift') task.warnings.push(`the earlier certificate ${objection ?? detail}`)
  if (!isBack && pair.generation === facts.current) {
    task.warnings.push('the node had gone back already; to go one pair further, run this again')
  }
  const description = `go back to the certificate with serial ${leaf.serial}`
  const result = await returnToPair(job, facts, { ...pair, description, mode, force: force || rescues })
  // The names of a certificate that this folder did not sign are not trusted, so they are not recorded.
  if (!result.error && !result.plan && signedHere) await recordPair(job, facts, leaf, result.outcome === 'rolled-back')
  return { ...result, error: result.error ?? kubeletDownError(facts) }
}
