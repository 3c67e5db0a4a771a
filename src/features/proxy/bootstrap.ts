// The proxy's part in node bootstrap.

import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { NotStarted } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import type { Job } from '../../core/rollout/roll-out.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { ProxyInstaller, type SetupOptions } from './installer.js'
import { planNoProxy } from './no-proxy/no-proxy.js'
import type { NodeNetwork } from './node/facts.js'

/** Gives what turns the work on a node's certificate into that on its certificate and its proxy. */
export async function withProxy(context: Context, options: SetupOptions): Promise<(work: Job['work']) => Job['work']> {
  if (!context.folder.settings.proxy) {
    const hint = 'Run certlet proxy set --https-proxy URL first, or leave out --with-proxy.'
    throw new InputError('no-proxy-set', 'this folder has no proxy to give the node', hint)
  }
  const setup = await ProxyInstaller.open(context, options)
  return (work) => async (node, task) => {
    // First, so that a wrong password leaves the certificate alone too.
    const checked = await setup.check(node, task)
    const certificate = await work(node, task)
    if (certificate.error) return { ...certificate, proxy: { outcome: 'not-started', restarted: [] } }
    if (context.dryRun) return joined(certificate, await setup.carryOut(node, task, checked))
    try {
      // The node is recorded by now, so its list is the one that every later run arrives at.
      await setup.catchUp()
      return joined(certificate, await setup.carryOut(node, task, await setup.planAgain(node, task, checked)))
    } catch (error) {
      const cause =
        error instanceof NotStarted ? new CertletError('interrupted', 'it was interrupted', 'Run this again.') : error
      return joined(certificate, { name: node.spec.name, outcome: 'failed', error: asCertletError(cause) })
    }
  }
}

function joined(certificate: NodeResult, { outcome, restarted = [], detail, error, plan }: NodeResult): NodeResult {
  // "skipped" must go on meaning that nothing was done.
  const proxyAlone = certificate.outcome === 'skipped' && outcome !== 'skipped'
  return {
    ...certificate,
    ...(proxyAlone && { outcome }),
    ...(plan && { plan: [...(certificate.plan ?? []), ...plan] }),
    error,
    proxy: { outcome, restarted, detail },
  }
}

const UNSEEN: NodeNetwork = { hostname: '', addresses: [], apiEndpoint: undefined, clusterDomain: undefined }

/** Call it before a bootstrap. What it gives says afterwards which nodes need a proxy apply because of that. */
export async function prepareProxyAdvice(context: Context, spec: NodeSpec, givenProxy: boolean): Promise<() => void> {
  const { folder, dryRun, progress } = context
  const { name } = spec
  const isNew = !folder.find(name)
  const others = folder.nodes.some((other) => other.name !== name && folder.state.get(other.name).hasProxy)
  const noProxy = others && (await planNoProxy(context, folder.settings.proxy?.noProxy ?? [], { remember: false }))
  return () => {
    if (!dryRun && !folder.find(name)) return
    if (isNew && !givenProxy)
      progress.warn(`this folder has a proxy. To give it to ${name}: certlet proxy apply ${name}`)
    const lacking = noProxy ? noProxy.of(spec, UNSEEN).filter((entry) => !noProxy.shared.includes(entry)) : []
    if (lacking.length > 0)
      progress.warn(`the other nodes' NO_PROXY lacks ${listed(lacking, 5)}. To mend that: certlet proxy apply`)
  }
}
