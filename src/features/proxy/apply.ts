import type { Context } from '../../core/context/context.js'
import { unrecordedCoverage } from '../../core/rollout/coverage.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { enrolledNodeError } from './desired.js'
import { ProxyInstaller } from './installer.js'
import type { Upstream } from './node/check.js'

export interface ApplyOptions extends RolloutOptions, PlanOptions {
  force: boolean
  upstream: Upstream
}

export async function applyProxy(context: Context, options: ApplyOptions): Promise<RunReport> {
  // A resumed run revisits finished nodes, because the settings or the password may have changed since.
  const plan = new RolloutPlan(context, 'proxy apply', { ...options, includeFinished: true }, { force: options.force })
  await context.connections.refuseSharedTargets(plan.specs)
  const { upstream } = options
  const installer = await ProxyInstaller.open(context, { upstream, force: plan.flags.force, restart: true })
  const { proxy } = context.folder.settings
  if (!proxy) context.progress.warn('no proxy is set, so this removes the proxy files that certlet wrote')
  const report = await rollOut(context, plan, options, {
    work: (node, task) => installer.install(node, task),
    skipError: (spec) => enrolledNodeError(context.folder, spec),
  })
  return { ...report, coverage: proxy && unrecordedCoverage(context, options) }
}
