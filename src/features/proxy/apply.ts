import type { Context } from '../../core/context/context.js'
import { lackingNodes } from '../../core/rollout/coverage.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { unseenProxy } from './enrolled.js'
import { ProxyInstaller } from './installer.js'
import type { Upstream } from './node/check.js'

export interface ApplyOptions extends RolloutOptions, PlanOptions {
  force: boolean
  upstream: Upstream
}

export async function applyProxy(context: Context, given: ApplyOptions): Promise<RunReport> {
  // The settings or the password may have changed since, and only a node can say which ones it has.
  const agenda = new RolloutPlan(context, 'proxy apply', { ...given, revisit: true }, { force: given.force })
  await context.connections.refuseSharedTargets(agenda.specs)
  const setup = await ProxyInstaller.open(context, {
    upstream: given.upstream,
    force: agenda.flags.force,
    restart: true,
  })
  if (!setup.wanted) context.progress.warn('no proxy is set, so this removes the proxy files that certlet wrote')
  const report = await rollOut(context, agenda, given, {
    work: (node, task) => setup.serve(node, task),
    passOverError: (spec) => unseenProxy(context.folder, spec),
  })
  return { ...report, coverage: setup.wanted && lackingNodes(context, given) }
}
