// cluster rollback: control planes one at a time, then workers.
import type { Context } from '../../../core/context/context.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { joinReports, type NodeResult, type RunReport, reportOf } from '../../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import type { Selection } from '../../../core/rollout/select.js'
import { asCertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { openControlPlanes } from '../access/control-planes.js'
import type { Target } from '../access/discover.js'
import { markFinished } from '../access/lease.js'
import type { Member } from '../access/member.js'
import { selectTargets, whyIncomplete } from '../access/select.js'
import { caRecordOf } from '../ca/store.js'
import { targetsOf } from '../ca/targets.js'
import { notStarted, oneAtATime, unreachedResults } from '../change/rollout.js'
import { afterUnfinished } from '../change/step.js'
import { inspectPki } from '../inventory/inspect.js'
import { requireEarlierLogin } from '../issue/earlier-key.js'
import { clusterCasOf } from '../lookup.js'
import { rotationUnderWay } from '../renew/during-rotation.js'
import { planRollback, type RollbackPlan, type RollbackRules, rollBackNode } from './node.js'

interface RollbackOptions extends Selection, RolloutOptions {
  force: boolean
}

type Rollback = RollbackOptions & RollbackRules
type MemberPlan = RollbackPlan & { member: Member }

export async function rollBackCluster(context: Context, options: RollbackOptions): Promise<RunReport> {
  const controlPlanes = await openControlPlanes(context, { lock: true })
  try {
    const discovery = await controlPlanes.discover()
    const record = caRecordOf(controlPlanes.members)
    if (record?.rotation) throw rotationUnderWay(record.rotation, 'nothing is rolled back')
    const rules = { ...options, targets: targetsOf(record) }
    const chosen = selectTargets(controlPlanes, discovery, options)
    const unreached = reportOf(context.progress, unreachedResults(chosen))
    const members = await rollBackMembers(context, chosen.members, rules)
    const workers = members.stopped
      ? reportOf(context.progress, notStarted(chosen.workers))
      : await rollBackWorkers(context, chosen.workers, clusterCasOf(controlPlanes.members), rules)
    const report = joinReports(members, unreached, workers)
    const clusterError = whyIncomplete(discovery, options)
    return clusterError ? { ...report, coverage: { unknownNodes: undefined, unseenNodes: [], clusterError } } : report
  } finally {
    await controlPlanes.close()
  }
}

async function rollBackMembers(context: Context, members: Member[], options: Rollback): Promise<RunReport> {
  const { dryRun, progress } = context
  const plan = async (member: Member): Promise<MemberPlan | NodeResult> => {
    const { node, spec } = member
    try {
      if (!dryRun) member.pki = await afterUnfinished(node, member.pki, 'control-plane')
      return { ...(await planRollback(node, member.pki, options)), member }
    } catch (error) {
      return { name: spec.name, outcome: 'failed', error: asCertletError(error) }
    }
  }
  const attempts = await Promise.all(members.map(plan))
  const plans = attempts.filter((attempt) => 'member' in attempt)
  const failures = attempts.filter((attempt) => 'outcome' in attempt)
  const refused = reportOf(progress, failures)
  const changed = await oneAtATime(context, plans, options, async (node, task) => {
    const planned = plans.find(({ member }) => member.node === node) as MemberPlan
    await task.waitForSlot()
    // cluster renew --resume would take the files that go back for renewed ones.
    if (planned.member.unfinishedSince && !dryRun) await markFinished(node)
    return rollBackNode(node, task, planned, dryRun)
  })
  return joinReports(changed, refused)
}

function rollBackWorkers(
  context: Context,
  workers: readonly Target[],
  clusterCas: readonly Certificate[],
  options: Rollback,
): Promise<RunReport> {
  const { dryRun } = context
  const targets = new Map(workers.map((target) => [target.spec.name, target]))
  async function work(node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    const { nodeName, isClaim } = targets.get(node.spec.name) as Target
    // Read after getting a slot: the kubelet may rotate its login meanwhile.
    if (!dryRun) await task.waitForSlot()
    const found = await inspectPki(node, 'worker')
    if (isClaim) await requireEarlierLogin(node, found, nodeName, clusterCas)
    const pki = dryRun ? found : await afterUnfinished(node, found, 'worker')
    return rollBackNode(node, task, await planRollback(node, pki, options), dryRun)
  }
  const specs = workers.map(({ spec }) => spec)
  return rollOut(context, specs, options, { work })
}
