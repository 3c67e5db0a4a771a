import { managerOf } from '../cluster/managers.js'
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
}

export async function rotate(run: Run, given: RotateOptions): Promise<RunReport> {
  const agenda = new Agenda(run, 'certs rotate', given, {
    'if-needed': given.ifNeeded,
    'no-restart': !given.restart,
    force: given.force,
    'replace-ca': given.replaceCa,
  })
  const { 'if-needed': ifNeeded, 'no-restart': noRestart, force, 'replace-ca': replaceCa } = agenda.flags
  await run.refuseSharedTargets(agenda.specs)
  const onlyIfNeeded = ifNeeded ? { onUpgrade: true, leaveInstalled: !force } : undefined
  const work = await renewalWork(run, agenda, { ...given, restart: !noRestart, force, replaceCa }, { onlyIfNeeded })
  const report = await rollOut(run, agenda, given, {
    work,
    passOver: (spec) => `its ${managerOf(spec)} renews it; to do so now, ${stewardOf(spec)?.replace}`,
    canary: !noRestart,
  })
  await refreshMirror(run)
  return report
}
