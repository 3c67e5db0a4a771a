import type { Upstream } from '../../node/proxy/check.js'
import { Agenda, type AgendaOptions } from '../agenda.js'
import { lackingNodes } from '../coverage.js'
import type { RunReport } from '../result.js'
import { type RolloutOptions, rollOut } from '../roll-out.js'
import type { Run } from '../run.js'
import { unseenProxy } from './enrolled.js'
import { ProxySetup } from './setup.js'

export interface ApplyOptions extends RolloutOptions, AgendaOptions {
  force: boolean
  upstream: Upstream
}

export async function applyProxy(run: Run, given: ApplyOptions): Promise<RunReport> {
  // The settings or the password may have changed since, and only a node can say which ones it has.
  const agenda = new Agenda(run, 'proxy apply', { ...given, revisit: true }, { force: given.force })
  await run.refuseSharedTargets(agenda.specs)
  const setup = await ProxySetup.open(run, { upstream: given.upstream, force: agenda.flags.force, restart: true })
  if (!setup.wanted) run.options.progress.warn('no proxy is set, so this removes the proxy files that certlet wrote')
  const report = await rollOut(run, agenda, given, {
    work: (node, visit) => setup.serve(node, visit),
    passOverError: (spec) => unseenProxy(run.folder, spec),
  })
  return { ...report, coverage: setup.wanted && lackingNodes(run, given) }
}
