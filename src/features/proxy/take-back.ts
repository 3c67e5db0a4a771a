// Takes the proxy's password off a machine that the folder is about to forget.

import type { Context } from '../../core/context/context.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { NodeTask, type Waits } from '../../core/rollout/node-task.js'
import { RolloutWindow } from '../../core/rollout/window.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { planProxyChange } from './node/change.js'
import { inspectProxy } from './node/facts.js'
import { ENV_FILE } from './node/files.js'
import { noteSettings } from './settings-digest.js'

const queues = new WeakMap<Context, Promise<unknown>>()

/**
 * Removes the node's proxy, and returns the steps. In a dry run it only plans them.
 * Throws if the password is still there. Nodes may be given side by side: they restart one at a time.
 */
export function takeProxyPasswordBack(context: Context, node: RemoteNode, waits: Waits): Promise<string[]> {
  const work = (): Promise<string[]> => removeProxy(context, node, waits)
  const done = (queues.get(context) ?? Promise.resolve()).then(work, work)
  queues.set(context, done)
  return done
}

export async function holdsProxyPassword(node: RemoteNode): Promise<boolean> {
  const { files, leftovers, units } = await inspectProxy(node)
  const running = units.flatMap(({ fromCertlet, running }) => (fromCertlet ? Object.values(running) : []))
  return leftovers || [files.get(ENV_FILE)?.text ?? '', ...running].some((text) => text.includes('@'))
}

/** Where a restart would do harm, the files go all the same, and only the running processes keep the password. */
async function removeProxy(context: Context, node: RemoteNode, waits: Waits): Promise<string[]> {
  const facts = await inspectProxy(node)
  let refusal: CertletError | undefined
  const { change, recovers } = await planProxyChange(node, facts, undefined, { force: false }).catch(
    (error: unknown) => {
      refusal = asCertletError(error)
      return planProxyChange(node, facts, undefined, { force: false, restart: false })
    },
  )
  if (change && !context.dryRun) {
    const turn = new RolloutWindow(1, { window: 1, maxFailures: 0, canary: false }).enter()
    const visit = new NodeTask(context, node.spec.name, turn, waits, undefined)
    const applied = await visit.apply(change)
    if ('error' in applied) throw applied.error
    if (visit.cutShort) throw visit.cutShort
    if (recovers) return removeProxy(context, node, waits)
    await noteSettings(node, facts, undefined)
  }
  if (!refusal) return [...(change?.plan ?? [])]
  const message = `its running units keep the proxy's password until they restart: ${refusal.message}`
  throw new CertletError('password-left', message, refusal.hint, { cause: refusal })
}
