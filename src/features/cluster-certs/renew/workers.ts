// Renews what kubeadm put on a worker: its kubelet's login, and its copies of the cluster's CA.
import type { Context } from '../../../core/context/context.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { type Logins, loginCircuitBreaker } from '../../../core/rollout/login-circuit-breaker.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { joinReports, type NodeResult, type RunReport, reportOf } from '../../../core/rollout/result.js'
import { type Job, rollOut } from '../../../core/rollout/roll-out.js'
import { MAX_WINDOW } from '../../../core/rollout/window.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError } from '../../../lib/errors.js'
import type { Target } from '../access/discover.js'
import { settlingFor } from '../change/rollout.js'
import { afterUnfinished, changeCertificates } from '../change/step.js'
import { inspectPki } from '../inventory/inspect.js'
import { discardReplacements } from '../issue/new-keys.js'
import { issueReplacements } from '../issue/replacements.js'
import type { NodePki } from '../model.js'
import { refuseOtherCluster, requireClaim } from './claim.js'
import { plannedResult } from './describe-plan.js'
import { hasWork, isRejected, type NodePlan, planNode, refuseUnreplaceable } from './node-plan.js'
import type { Renewal } from './options.js'

/** A plan that has waited longer for its turn is made anew, since the kubelet may have rotated its login or restarted. */
const PLAN_LIFE_MS = 10 * SECOND

interface Pending {
  target: Target
  plan: NodePlan
  plannedAt: number
  /** It is of no use to the cluster now, so its restart takes nothing away. */
  isDown: boolean
}

export async function renewWorkers(
  context: Context,
  workers: readonly Target[],
  renewal: Renewal,
  { onlyDown }: { onlyDown: boolean },
): Promise<RunReport> {
  const targets = new Map(workers.map((target) => [target.spec.name, target]))
  const specs = workers.map(({ spec }) => spec)
  const logins = loginCircuitBreaker()
  const surveyed = await mapNodes(context.progress, specs, async ({ name }): Promise<Pending | NodeResult> => {
    const found = await survey(context, targets.get(name) as Target, renewal, logins)
    return onlyDown && !('target' in found && found.isDown) ? { name, outcome: 'not-started' } : found
  })
  const pending = surveyed.filter((found) => 'target' in found)
  const unchanged = surveyed.filter((found) => 'outcome' in found)
  const skipped = reportOf(context.progress, unchanged)
  const down = pending.filter(({ isDown }) => isDown)
  const atOnce = { maxUnavailable: { nodes: MAX_WINDOW }, maxFailures: Number.POSITIVE_INFINITY, settleMs: 0 }
  const repaired = await changeAll(context, down, { ...renewal, ...atOnce }, { canary: false })
  const working = pending.filter(({ isDown }) => !isDown)
  const settleMs = settlingFor(
    working.map(({ plan }) => plan),
    renewal,
  )
  return joinReports(skipped, repaired, await changeAll(context, working, { ...renewal, settleMs }, { canary: true }))
}

async function survey(context: Context, target: Target, renewal: Renewal, unlessLoginsFail: Logins) {
  const { connections, dryRun, interrupt } = context
  const { spec } = target
  const { name } = spec
  const read = async (node: RemoteNode): Promise<Pending | NodeResult> => {
    const pki = await inspectPki(node, 'worker')
    // Even "nothing to do" would be false if the host were another Node's.
    if (target.isClaim) await requireClaim(node, pki, target, renewal)
    refuseOtherCluster(pki, renewal)
    const plan = planWorker(dryRun ? pki : await afterUnfinished(node, pki, 'worker'), target, renewal)
    await refuseUnreplaceable(node, plan)
    if (dryRun || !hasWork(plan)) return plannedResult(name, plan, dryRun, renewal.isCaChange)
    return { target, plan, plannedAt: Date.now(), isDown: isDown(plan, renewal) }
  }
  const failed = (error: unknown): NodeResult => ({ name, outcome: 'failed', error: asCertletError(error) })
  if (interrupt.aborted) return { name, outcome: 'not-started' } satisfies NodeResult
  // A node that is refused has let certlet log in.
  return unlessLoginsFail(() => connections.use(spec, (node) => read(node).catch(failed))).catch(failed)
}

const planWorker = (pki: NodePki, { nodeName }: Target, renewal: Renewal): NodePlan =>
  planNode(pki, nodeName, renewal, { force: renewal.force })

/** A running kubelet may work on its rotated login, although the one in its kubeconfig has expired. */
function isDown({ pki }: NodePlan, { targets }: Renewal): boolean {
  const logins = pki.leaves.filter(({ storage }) => storage.kind === 'files')
  return pki.facts.listener === undefined || logins.some((login) => isRejected(pki, login, targets))
}

function changeAll(context: Context, all: readonly Pending[], renewal: Renewal, job: Pick<Job, 'canary'>) {
  const byName = new Map(all.map((pending) => [pending.target.spec.name, pending]))
  const specs = all.map(({ target }) => target.spec)
  const work: Job['work'] = (node, task) => change(node, task, byName.get(node.spec.name) as Pending, renewal)
  return rollOut(context, specs, renewal, { ...job, work })
}

async function change(node: RemoteNode, task: NodeTask, pending: Pending, renewal: Renewal): Promise<NodeResult> {
  await task.waitForSlot()
  const isFresh = Date.now() - pending.plannedAt < PLAN_LIFE_MS
  const plan = isFresh ? pending.plan : planWorker(await inspectPki(node, 'worker'), pending.target, renewal)
  if (!hasWork(plan)) return plannedResult(node.spec.name, plan, false, renewal.isCaChange)
  const { pki, drafts, choices } = plan
  const replacements = await issueReplacements(node, pki, drafts, renewal.authority)
  try {
    return await changeCertificates(node, task, { pki, replacements, outcome: 'renewed', ...choices })
  } catch (error) {
    await discardReplacements(node, replacements)
    throw error
  }
}
