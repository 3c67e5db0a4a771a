// Removes the proxy from a node that leaves the folder.
import type { Context } from '../../core/context/context.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { NodeTask, type Waits } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import { RolloutWindow } from '../../core/rollout/window.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { ProxyInstaller } from './installer.js'
import { hasCredentials, inspectProxy } from './node/facts.js'
import { ENV_FILE } from './node/files.js'
import { planProxyChange } from './node/plan.js'
import { recordSettingsDigest } from './settings-digest.js'

/** For `node remove --restore`. Undefined if the node has nothing to remove. */
export async function removeProxy(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  force: boolean,
): Promise<NodeResult | undefined> {
  const installer = ProxyInstaller.forRemoval(context, force)
  const plan = await installer.plan(node, task)
  return plan.change && installer.execute(node, task, plan)
}

export async function holdsProxyPassword(node: RemoteNode): Promise<boolean> {
  const { files, hasLeftovers, units } = await inspectProxy(node)
  return hasLeftovers || [files.get(ENV_FILE), ...units.filter(({ fromCertlet }) => fromCertlet)].some(hasCredentials)
}

/**
 * Removes the proxy from a node that is no longer in the folder, and returns the steps. A dry run only plans them.
 * If a guard refuses the restart, the files are still removed, and it throws because the processes keep the password.
 */
export async function takeProxyPasswordBack(context: Context, node: RemoteNode, waits: Waits): Promise<string[]> {
  const facts = await inspectProxy(node)
  let refusal: CertletError | undefined
  const { change, resumes } = await planProxyChange(node, facts, undefined, { force: false }).catch((error) => {
    refusal = asCertletError(error)
    return planProxyChange(node, facts, undefined, { force: false, restart: false })
  })
  if (change && !context.dryRun) {
    const turn = new RolloutWindow(1, { window: 1, maxFailures: 0, canary: false }).enter()
    const task = new NodeTask(context, node.spec.name, turn, waits)
    const applied = await task.apply(change)
    if ('error' in applied) throw applied.error
    if (task.cutShort) throw task.cutShort
    if (resumes) return takeProxyPasswordBack(context, node, waits)
    await recordSettingsDigest(node, facts)
  }
  if (!refusal) return [...(change?.plan ?? [])]
  const message = `its running units keep the proxy's password until they restart: ${refusal.message}`
  throw new CertletError('password-left', message, refusal.hint, { cause: refusal })
}
