import { CertletError } from '../../errors.js'
import type { Upstream } from '../../node/proxy/check.js'
import { inspectProxy } from '../../node/proxy/facts.js'
import { ENV_FILE } from '../../node/proxy/files.js'
import type { RemoteNode } from '../../node/remote-node.js'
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
    async work(node, visit) {
      if (!setup.wanted && !agenda.flags.force) await refuseUnknownProxy(run, node)
      return setup.serve(node, visit)
    },
    passOverError: (spec) => unseenProxy(run.folder, spec),
  })
  return { ...report, coverage: setup.wanted && lackingNodes(run, given) }
}

/** A checkout from before "proxy set" looks like one after "proxy unset", but for its memory of the node. */
async function refuseUnknownProxy({ folder }: Run, node: RemoteNode): Promise<void> {
  if (folder.memory.get(node.spec.name).hasProxy) return
  if ((await inspectProxy(node)).files.get(ENV_FILE)?.owner !== 'certlet') return
  throw new CertletError(
    'folder-behind',
    'another checkout gave it a proxy, and this one would take that away',
    'Bring this checkout up to date (git pull). To remove the proxy all the same, pass --force.',
  )
}
