import { Agenda, type AgendaOptions } from './agenda.js'
import type { RenewOptions } from './decide.js'
import { Renewal } from './renew.js'
import type { RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'

export interface RotateOptions extends RenewOptions, RolloutOptions, AgendaOptions {
  ifNeeded: boolean
}

export async function rotate(run: Run, given: RotateOptions): Promise<RunReport> {
  const agenda = new Agenda(run.folder, 'certs rotate', given, {
    ifNeeded: given.ifNeeded,
    noRestart: !given.restart,
    force: given.force,
    replaceCa: given.replaceCa,
  })
  const { ifNeeded, noRestart, force, replaceCa } = agenda.options
  await run.refuseSharedTargets(agenda.specs)
  const onlyIfNeeded = ifNeeded ? { onUpgrade: true, leaveInstalled: !force } : undefined
  const renewal = new Renewal(run, { ...given, restart: !noRestart, force, replaceCa }, { onlyIfNeeded })
  return rollOut(run, agenda, given, { work: (node, visit) => renewal.renew(node, visit), canary: !noRestart })
}
