import type { RenewOptions } from './decide.js'
import { Renewal } from './renew.js'
import type { RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { selectNodes } from './select.js'

export interface RotateOptions extends RenewOptions, RolloutOptions {
  names: readonly string[]
  ifNeeded: boolean
}

export async function rotate(run: Run, options: RotateOptions): Promise<RunReport> {
  const specs = selectNodes(run.folder, options.names)
  await run.refuseSharedTargets(specs)
  const onlyIfNeeded = options.ifNeeded ? { onUpgrade: true, leaveInstalled: !options.force } : undefined
  const renewal = new Renewal(run, options, { onlyIfNeeded })
  return rollOut(run, specs, options, { work: (node, visit) => renewal.renew(node, visit), canary: options.restart })
}
