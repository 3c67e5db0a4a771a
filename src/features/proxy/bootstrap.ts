// The proxy's part in node bootstrap.
import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { NotStarted } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import type { Job } from '../../core/rollout/roll-out.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { type InstallOptions, ProxyInstaller } from './installer.js'
import { planNoProxy } from './no-proxy/no-proxy.js'

type Work = Job['work']

/** Returns a wrapper that extends the work on a node's certificate with its proxy. */
export async function withProxy(context: Context, options: InstallOptions): Promise<(work: Work) => Work> {
  if (!context.folder.settings.proxy) {
    const hint = 'Run certlet proxy set --https-proxy URL first, or leave out --with-proxy.'
    throw new InputError('no-proxy-set', 'this folder has no proxy to give the node', hint)
  }
  const installer = await ProxyInstaller.open(context, options)
  return (work) => async (node, task) => {
    // The check comes first, so that a wrong password leaves the certificate unchanged too.
    const checked = await installer.planAndCheck(node, task)
    const certificate = await work(node, task)
    if (certificate.error) return { ...certificate, proxy: { outcome: 'not-started', restarted: [] } }
    if (context.dryRun) return mergeResults(certificate, await installer.execute(node, task, checked))
    try {
      // The node is in the folder now, so this NO_PROXY is the one that later runs work out.
      await installer.load()
      const plan = await installer.planAgain(node, task, checked)
      return mergeResults(certificate, await installer.execute(node, task, plan))
    } catch (error) {
      const cause =
        error instanceof NotStarted ? new CertletError('interrupted', 'it was interrupted', 'Run this again.') : error
      return mergeResults(certificate, { name: node.spec.name, outcome: 'failed', error: asCertletError(cause) })
    }
  }
}

function mergeResults(certificate: NodeResult, proxy: NodeResult): NodeResult {
  const { outcome, restarted = [], detail, error, plan } = proxy
  // "skipped" must still mean that nothing was done.
  const onlyProxyChanged = certificate.outcome === 'skipped' && outcome !== 'skipped'
  return {
    ...certificate,
    ...(onlyProxyChanged && { outcome }),
    ...(plan && { plan: [...(certificate.plan ?? []), ...plan] }),
    error,
    proxy: { outcome, restarted, detail },
  }
}

/** Call it before a bootstrap, and its result afterwards: that warns of the nodes which now need `proxy apply`. */
export async function prepareProxyAdvice(context: Context, spec: NodeSpec, givenProxy: boolean): Promise<() => void> {
  const { folder, dryRun, progress } = context
  const { name } = spec
  const isNew = !folder.find(name)
  const othersHaveProxy = folder.nodes.some((other) => other.name !== name && folder.state.get(other.name).hasProxy)
  const noProxy =
    othersHaveProxy && (await planNoProxy(context, folder.settings.proxy?.noProxy ?? [], { remember: false }))
  return () => {
    if (!dryRun && !folder.find(name)) return
    if (isNew && !givenProxy)
      progress.warn(`this folder has a proxy. To give it to ${name}: certlet proxy apply ${name}`)
    if (!noProxy) return
    const lacking = noProxy.of(spec, { addresses: [] }).filter((entry) => !noProxy.shared.includes(entry))
    if (lacking.length > 0)
      progress.warn(`the other nodes' NO_PROXY lacks ${listed(lacking, 5)}. To add it: certlet proxy apply`)
  }
}
