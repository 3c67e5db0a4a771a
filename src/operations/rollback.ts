import { isRotatedHere, takeBack, whyNotRotatedHere } from '../cluster/managers.js'
import { CertletError, InputError } from '../errors.js'
import { anothersName } from '../node/drift.js'
import { refuseOtherFiles } from '../node/guards.js'
import { judgeChain } from '../node/health.js'
import { READ_THE_LOG, staysDown } from '../node/last-restart.js'
import type { RemoteNode } from '../node/remote-node.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import { undoingMove } from './kubelet-mode-back.js'
import { stewardOf } from './managed/steward.js'
import { rememberPair } from './memory.js'
import type { NodeResult, RunReport } from './result.js'
import { returnTo } from './return-to.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import type { Visit } from './visit.js'

export interface RollbackOptions extends RolloutOptions, AgendaOptions {
  force: boolean
}

export function rollback(run: Run, options: RollbackOptions): Promise<RunReport> {
  const agenda = new Agenda(run, 'certs rollback', { ...options, takes: isRotatedHere }, { force: options.force })
  const [first] = agenda.passedOver
  if (first && agenda.specs.length + agenda.finished.length === 0) {
    const hint = `For a new certificate, ${stewardOf(first)?.replace}. To go back, first: ${takeBack(first.name)}`
    throw new InputError('not-managed', `${first.name} cannot be rolled back: ${whyNotRotatedHere(first)}`, hint)
  }
  return rollOut(run, agenda, options, {
    work: (node, visit) => rollBackNode(run, node, visit, agenda.flags.force),
    passOver: (spec) => `${whyNotRotatedHere(spec)}; for a new certificate, ${stewardOf(spec)?.replace}`,
  })
}

async function rollBackNode(run: Run, node: RemoteNode, visit: Visit, force: boolean): Promise<NodeResult> {
  if (!run.options.readOnly) await visit.takeTurn()
  const facts = await node.history()
  const along = await undoingMove(node, facts)
  if (!along) refuseOtherFiles(facts, node.settings)
  // An interrupted run may have gone back already, and a second step would be one too far.
  const there = facts.current !== '' && facts.current === visit.interrupted
  if (visit.interrupted && !there && facts.lastRestart.undone) {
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
  const expected = run.expected(node, facts)
  const { status, detail } = judgeChain([leaf, ...rest], expected)
  const signedHere = status !== 'expired' && status !== 'untrusted'
  // After an aborted CA rotation, such a one still verifies by its cross-certificate.
  const abandoned = run.cas.bundle.some((ca) => leaf.isSignedBy(ca)) ? undefined : 'is from a CA that was given up'
  const objection = signedHere ? (abandoned ?? anothersName(leaf, expected)) : `is ${status} (${detail})`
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
  if (objection || status === 'san-drift') visit.warnings.push(`the earlier certificate ${objection ?? detail}`)
  if (!there && pair.generation === facts.current) {
    visit.warnings.push('the node had gone back already; to go one pair further, run this again')
  }
  const description = `go back to the certificate with serial ${leaf.serial}`
  const result = await returnTo(run, node, visit, facts, { ...pair, description, along, force: force || rescues })
  // The names of a certificate that this folder did not sign are only the node's word.
  if (!result.error && !result.plan && signedHere) {
    await rememberPair(run, node, facts, leaf, result.outcome === 'rolled-back')
  }
  return { ...result, error: result.error ?? staysDown(facts) }
}
