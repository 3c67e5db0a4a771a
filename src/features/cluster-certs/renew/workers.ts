// Repairs the logins of workers' kubelets. Nothing else on a worker is kubeadm's to renew.
import type { Context } from '../../../core/context/context.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { type Logins, loginCircuitBreaker } from '../../../core/rollout/login-circuit-breaker.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { joinReports, type NodeResult, type RunReport, reportOf } from '../../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import { MAX_WINDOW } from '../../../core/rollout/window.js'
import { asCertletError } from '../../../lib/errors.js'
import type { Target } from '../access/discover.js'
import { afterUnfinished, changeCertificates } from '../change/step.js'
import { inspectPki } from '../inventory/inspect.js'
import { isUnusable } from '../inventory/judge.js'
import { requireEarlierLogin } from '../issue/earlier-key.js'
import { discardReplacements } from '../issue/new-keys.js'
import { issueReplacements } from '../issue/replacements.js'
import type { Leaf } from '../model.js'
import type { Renewal } from './control-planes.js'
import { hasWork, type NodePlan, planNode, plannedResult, refuseUnreplaceable } from './node-plan.js'

/** A worker that is `down` is of no use to the cluster now, so its restart takes nothing away. */
type Need = 'down' | 'working' | NodeResult

export async function renewWorkers(
  context: Context,
  workers: readonly Target[],
  renewal: Renewal,
  { onlyDown }: { onlyDown: boolean },
): Promise<RunReport> {
  const targets = new Map(workers.map((target) => [target.spec.name, target]))
  const targetOf = ({ name }: { name: string }): Target => targets.get(name) as Target
  const specs = workers.map(({ spec }) => spec)
  const logins = loginCircuitBreaker()
  const needs = await mapNodes(context.progress, specs, async (spec): Promise<Need> => {
    const need = await survey(context, targetOf(spec), renewal, logins)
    return onlyDown && need !== 'down' ? { name: spec.name, outcome: 'not-started' } : need
  })
  const unchanged = needs.filter((need) => typeof need === 'object')
  const roll = (need: Need, options: RolloutOptions, canary: boolean): Promise<RunReport> => {
    const chosen = specs.filter((_, index) => needs[index] === need)
    const work = (node: RemoteNode, task: NodeTask) => renewLogin(node, task, targetOf(node.spec), renewal)
    return rollOut(context, chosen, options, { canary, work })
  }
  const skipped = reportOf(context.progress, unchanged)
  const atOnce = { maxUnavailable: { nodes: MAX_WINDOW }, maxFailures: Number.POSITIVE_INFINITY, settleMs: 0 }
  const repaired = await roll('down', { ...renewal, ...atOnce }, false)
  return joinReports(skipped, repaired, await roll('working', renewal, true))
}

async function survey(context: Context, target: Target, renewal: Renewal, unlessLoginsFail: Logins): Promise<Need> {
  const { connections, dryRun, interrupt } = context
  const { spec, nodeName, isClaim } = target
  const { name } = spec
  if (interrupt.aborted) return { name, outcome: 'not-started' }
  const read = async (node: RemoteNode): Promise<Need> => {
    const pki = await inspectPki(node, 'worker')
    // Even "nothing to do" would be false if the host were another Node's.
    if (isClaim) await requireEarlierLogin(node, pki, nodeName, renewal.authority.clusterCas)
    if (pki.leaves.length === 0) return { name, outcome: 'skipped', detail: 'its kubelet has no client certificate' }
    const plan = planNode(dryRun ? pki : await afterUnfinished(node, pki, 'worker'), nodeName, renewal)
    await refuseUnreplaceable(node, plan)
    if (dryRun || !hasWork(plan)) return plannedResult(name, plan, dryRun)
    return isDown(plan) ? 'down' : 'working'
  }
  const failed = (error: unknown): Need => ({ name, outcome: 'failed', error: asCertletError(error) })
  // A node that is refused has let certlet log in.
  return unlessLoginsFail(() => connections.use(spec, (node) => read(node).catch(failed))).catch(failed)
}

/** A running kubelet may work on its rotated login, although the one in its kubeconfig has expired. */
function isDown({ pki }: NodePlan): boolean {
  const isRejected = (leaf: Leaf) => leaf.storage.kind === 'files' && isUnusable(pki, leaf)
  return pki.facts.listener === undefined || pki.leaves.some(isRejected)
}

async function renewLogin(node: RemoteNode, task: NodeTask, target: Target, renewal: Renewal): Promise<NodeResult> {
  // Read after getting a slot: the kubelet may have rotated its login meanwhile.
  await task.waitForSlot()
  const plan = planNode(await inspectPki(node, 'worker'), target.nodeName, renewal)
  if (!hasWork(plan)) return plannedResult(node.spec.name, plan, false)
  const { pki, orders, choices } = plan
  const replacements = await issueReplacements(node, pki, orders, { ...target, authority: renewal.authority })
  try {
    return await changeCertificates(node, task, { pki, replacements, outcome: 'renewed', ...choices })
  } catch (error) {
    await discardReplacements(node, replacements)
    throw error
  }
}
