import { asksSigner, hasLogin, isRotatedHere, managerOf } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import type { RenewOptions } from './decide.js'
import { stewardOf } from './managed/steward.js'
import { renewalWork } from './renewal-work.js'
import type { RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { refreshMirror } from './trust/mirror.js'

export interface RotateOptions extends RenewOptions, RolloutOptions, AgendaOptions {
  ifNeeded: boolean
  /** Have the kubelets that a signer serves ask it anew. */
  includeSigner?: boolean
}

const passOver = (spec: NodeSpec): string =>
  `its ${managerOf(spec)} renews it; to do so now, ${stewardOf(spec)?.replace.replace(/\bNAME\b/, spec.name)}`

export async function rotate(run: Run, given: RotateOptions): Promise<RunReport> {
  // A resumed run takes the flag from the journal.
  const takes = given.includeSigner || given.resume ? hasLogin : isRotatedHere
  const agenda = new Agenda(
    run,
    'certs rotate',
    { ...given, takes },
    {
      'include-signer': given.includeSigner === true,
      'if-needed': given.ifNeeded,
      'no-restart': !given.restart,
      force: given.force,
      'replace-ca': given.replaceCa,
    },
  )
  const { 'if-needed': ifNeeded, 'no-restart': noRestart, force, 'replace-ca': replaceCa } = agenda.flags
  await run.refuseSharedTargets(agenda.specs)
  const onlyIfNeeded = ifNeeded ? { onUpgrade: true, leaveInstalled: !force } : undefined
  const work = await renewalWork(run, agenda, { ...given, restart: !noRestart, force, replaceCa }, { onlyIfNeeded })
  const report = await rollOut(run, agenda, given, {
    work: async (node, visit) =>
      asksSigner(node.spec) && !agenda.flags['include-signer']
        ? { name: node.spec.name, outcome: 'skipped', detail: passOver(node.spec) }
        : work(node, visit),
    passOver,
    canary: !noRestart,
  })
  await refreshMirror(run)
  return report
}
