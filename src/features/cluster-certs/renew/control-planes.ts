// Renews control planes: those that are down together, since one alone has no quorum, and the others one at a time.
import type { Context } from '../../../core/context/context.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { joinReports, type NodeResult, type RunReport, reportOf } from '../../../core/rollout/result.js'
import { rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { markStarted } from '../access/lease.js'
import type { Member } from '../access/member.js'
import { isApiReady } from '../change/health.js'
import { type Unattended, withReplacements } from '../change/plan.js'
import { oneAtATime } from '../change/rollout.js'
import { afterUnfinished, changeCertificates } from '../change/step.js'
import { inspectPki } from '../inventory/inspect.js'
import { isDue } from '../inventory/life.js'
import { discardReplacements } from '../issue/new-keys.js'
import { issueReplacements } from '../issue/replacements.js'
import type { Leaf, NodePki, Replacement } from '../model.js'
import { caWarningsOf, plannedResult } from './describe-plan.js'
import {
  hasWork,
  isRejected,
  leftOutWarning,
  type NodePlan,
  planNode,
  refuseUnreplaceable,
  restartsWorkingEtcd,
  withLeftOut,
} from './node-plan.js'
import type { Renewal } from './options.js'

interface Prepared extends NodePlan {
  member: Member
  replacements: Replacement[]
  /** Its API server or etcd is of no use now, and may need the other control planes to come back. */
  isDown: boolean
}

/** Every certificate is issued before the first node changes, so one refusal leaves all as they were. */
export async function renewControlPlanes(
  context: Context,
  members: readonly Member[],
  renewal: Renewal,
): Promise<RunReport> {
  const attempts = await Promise.all(members.map((member) => prepare(context, member, renewal).catch(asCertletError)))
  for (const { spec } of members) context.progress.finish(spec.name)
  const prepared = attempts.filter((attempt): attempt is Prepared => !(attempt instanceof CertletError))
  let report: RunReport | undefined
  try {
    if (prepared.length === members.length) report = await changeAll(context, prepared, renewal)
    else report = { ...reportOf(context.progress, members.map(refusedResult)), stopped: 'control-plane' }
    return report
  } finally {
    const unused = prepared.filter(({ member }) => !report?.nodes.some((node) => hasUsedKeys(node, member)))
    await Promise.all(unused.map(({ member, replacements }) => discardReplacements(member.node, replacements)))
  }

  function refusedResult({ spec: { name } }: Member, index: number): NodeResult {
    const error = attempts[index]
    return error instanceof CertletError ? { name, outcome: 'failed', error } : { name, outcome: 'not-started' }
  }
}

/** A transaction deletes the keys that it was given. */
const hasUsedKeys = ({ name, outcome }: NodeResult, { spec }: Member): boolean =>
  name === spec.name && outcome !== 'not-started' && outcome !== 'failed'

async function prepare({ dryRun, progress }: Context, member: Member, renewal: Renewal): Promise<Prepared> {
  const { node, nodeName, spec } = member
  progress.step(spec.name, 'making keys')
  const unattended = renewal.isUnattended ? { hasOtherApiServer: await hasOtherApiServer(member, renewal) } : undefined
  if (!dryRun) member.pki = await afterUnfinished(node, member.pki, 'control-plane', unattended)
  const restartApiServer = !renewal.isCaChange && restartsForLoopback(member.pki, unattended)
  const choices = { force: renewal.force, unattended, restartApiServer }
  const resumedSince = renewal.resume ? member.unfinishedSince : undefined
  const plan = planNode(member.pki, nodeName, { ...renewal, resumedSince }, choices)
  for (const warning of caWarningsOf(plan)) progress.warn(warning)
  if (plan.leftOut) progress.warn(`${spec.name}: ${leftOutWarning(plan.leftOut)}`)
  await refuseUnreplaceable(node, plan)
  const replacements = dryRun ? [] : await issueReplacements(node, member.pki, plan.drafts, renewal.authority)
  return { ...plan, member, replacements, isDown: await isDown(node, plan, renewal) }
}

async function hasOtherApiServer(member: Member, { members }: Renewal): Promise<boolean> {
  const others = members.filter((other) => other !== member)
  const ready = await Promise.all(others.map(({ node, pki }) => isApiReady(node, pki).catch(() => false)))
  return ready.includes(true)
}

export function restartsForLoopback({ loopback }: NodePki, unattended: Unattended | undefined): boolean {
  return loopback !== undefined && isDue(loopback, undefined, new Date()) && (unattended?.hasOtherApiServer ?? true)
}

/** The API works without the front proxy, so its expiry is no reason to restart every etcd member at once. */
const isNeededForApi = ({ usedBy, ca }: Leaf): boolean =>
  (usedBy === 'kube-apiserver' || usedBy === 'etcd') && ca !== 'front-proxy-ca'

async function isDown(node: RemoteNode, plan: NodePlan, { targets }: Renewal): Promise<boolean> {
  const { pki, activation } = plan
  if (!activation.isRepair || restartsWorkingEtcd(plan, targets)) return false
  // A process that has run past its certificate's end may still say that it is ready.
  if (pki.leaves.some((leaf) => isNeededForApi(leaf) && isRejected(pki, leaf, targets))) return true
  return !(await isApiReady(node, pki))
}

async function changeAll(context: Context, prepared: readonly Prepared[], renewal: Renewal): Promise<RunReport> {
  const { dryRun, progress } = context
  for (const { member } of prepared.filter(({ choices }) => choices.restartApiServer)) {
    const outage = 'It is away for about 10 seconds, and so is the API unless another control plane serves it'
    progress.warn(`${member.spec.name}: its API server must restart, to renew its loopback certificate. ${outage}`)
  }
  const toChange = prepared.filter((plan) => !dryRun && hasWork(plan))
  const others = prepared.filter((plan) => !toChange.includes(plan))
  const unchanged = others.map((plan) =>
    withLeftOut(plannedResult(plan.member.spec.name, plan, dryRun, renewal.isCaChange), plan),
  )
  const skipped = reportOf(progress, unchanged)
  // A run with --if-needed can simply be repeated, and must not end the record of a full one.
  if (!renewal.ifNeeded) await Promise.all(toChange.map(({ member }) => markStarted(member.node, renewal.resume)))

  const down = toChange.filter((plan) => plan.isDown)
  const repaired = await repairTogether(context, down)
  const working = toChange.filter((plan) => !plan.isDown)
  const renewed = await oneAtATime(context, working, renewal, (node, task) => change(node, task, working))
  return joinReports(skipped, repaired, renewed)
}

function repairTogether(context: Context, down: readonly Prepared[]): Promise<RunReport> {
  const allAtOnce = { ...SINGLE_NODE, maxUnavailable: { nodes: down.length }, maxFailures: Number.POSITIVE_INFINITY }
  const written = new Barrier(down.length)
  return rollOut(context, specsOf(down), allAtOnce, {
    canary: false,
    work: (node, task) => change(node, task, down, () => written.reach(node)).finally(() => void written.reach(node)),
  })
}

const specsOf = (plans: readonly Prepared[]) => plans.map(({ member }) => member.spec)

async function change(node: RemoteNode, task: NodeTask, plans: readonly Prepared[], together?: () => Promise<void>) {
  const plan = plans.find(({ member }) => member.node === node) as Prepared
  const { member, pki, replacements, choices } = plan
  const result = await changeCertificates(node, task, { pki, replacements, outcome: 'renewed', ...choices, together })
  // The API is reached with this admin.conf. Even an undo keeps a new one if the earlier one had expired.
  if (result.certificates || together) member.pki = withReplacements(pki, replacements)
  // Which CA's key is in ca.key decides what this node signs next.
  if (choices.caEdits.length > 0 && !result.error) member.pki = await inspectPki(node, 'control-plane')
  return withLeftOut(result, plan)
}

/** Lets each party wait until all have come. */
class Barrier {
  readonly #arrived = new Set<unknown>()
  #open = (): void => {}
  readonly #opened = new Promise<void>((resolve) => {
    this.#open = resolve
  })

  constructor(private readonly parties: number) {}

  reach(party: unknown): Promise<void> {
    if (this.#arrived.add(party).size === this.parties) this.#open()
    return this.#opened
  }
}
