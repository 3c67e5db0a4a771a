import type { Context } from '../../core/context/context.js'
import { hasLogin, isManagedByCertlet, managerOf, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf } from '../../core/managers/certificate-manager.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import { selectsAll } from '../../core/rollout/coverage.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { CertletError, codeOf } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { refreshInventoryConfigMap } from '../signer/index.js'
import { renewPair, renewPairWithMode } from './renew.js'
import { type Renewal, renewalWork } from './renewal.js'
import type { NodeStatus, StatusResult } from './status/report.js'
import { SignerNodeStatus } from './status/signer-nodes.js'
import { status } from './status/status.js'

interface RotateOptions extends RenewOptions, RolloutOptions, PlanOptions {
  ifNeeded: boolean
  /** Also restart the kubelets that use the signer, so that they send a new CSR. */
  includeSigner?: boolean
}

const skipReason = (spec: NodeSpec): string =>
  `its ${managerOf(spec)} renews it; to do so now, ${certificateManagerOf(spec)?.replaceHint.replace(/\bNAME\b/, spec.name)}`

export async function rotate(context: Context, given: RotateOptions): Promise<RunReport> {
  // A resumed run takes the flag from the journal.
  const includes = given.includeSigner || given.resume ? hasLogin : isManagedByCertlet
  const flags = {
    'include-signer': given.includeSigner === true,
    'if-needed': given.ifNeeded,
    'no-restart': !given.restart,
    force: given.force,
    'replace-ca': given.replaceCa,
  }
  const plan = new RolloutPlan(context, 'certs rotate', { ...given, includes }, flags)
  const { 'if-needed': ifNeeded, 'no-restart': noRestart, force, 'replace-ca': replaceCa } = plan.flags
  await context.connections.refuseSharedTargets(plan.specs)
  const onlyIfNeeded = ifNeeded ? { onUpgrade: true, leaveInstalled: !force } : undefined
  const options = { ...given, restart: !noRestart, force, replaceCa, onlyIfNeeded }
  const work = await renewalWork(context, plan.specs, options, async (renewal) => {
    const { spec } = renewal.node
    if (!usesSigner(spec) || plan.flags['include-signer']) return renewNode(renewal)
    return { name: spec.name, outcome: 'skipped', detail: skipReason(spec) }
  })
  const report = await rollOut(context, plan, given, {
    work,
    skipReason,
    canary: !noRestart,
    restartsOnlyKubelets: true,
  })
  await refreshInventoryConfigMap(context, { force })
  if (!selectsAll(given) || report.stopped) return report
  const { signed, unknownNodes, clusterError } = await new SignerNodeStatus(context).checkUnrecorded()
  if (ifNeeded) await checkSelfRenewing(context, plan, signed)
  // A plain rotation needs no API. A timer's run must report that it has lost it.
  return { ...report, coverage: { unknownNodes, unseenNodes: [], clusterError: ifNeeded ? clusterError : undefined } }
}

/** Renews a node in the way that its entry calls for. */
export async function renewNode(renewal: Renewal): Promise<NodeResult> {
  const { node, options } = renewal
  if (usesSigner(node.spec)) return (await import('./mode/signer-renewal.js')).renewThroughSigner(renewal)
  return renewPair(renewal).catch(async (error: unknown) => {
    if (codeOf(error) !== 'server-tls-bootstrap' || !options.restart) throw error
    const mode = await (await import('./mode/to-files.js')).planUndoOfMove(node, await node.inspect())
    if (!mode) throw error
    return renewPairWithMode(renewal, mode)
  })
}

/** A timer's run is the only check that many clusters get, so it also checks the nodes that an agent or the signer renews. */
async function checkSelfRenewing(context: Context, plan: RolloutPlan, unrecorded: NodeStatus[]): Promise<void> {
  const done = new Set(plan.specs)
  const names = context.folder.nodes
    .filter((spec) => !done.has(spec) && !isManagedByCertlet(spec))
    .map(({ name }) => name)
  const recorded = names.length > 0 ? (await status(context, { names, role: undefined })).nodes : []
  const failing = [...recorded, ...unrecorded].filter(isFailing).map(({ name, status }) => `${name} (${status})`)
  if (failing.length === 0) return
  const cause = `nodes that an agent or the signer renews are not ok: ${listed(failing, 20)}`
  context.progress.fail(new CertletError('not-renewed', cause, 'See what each needs: certlet certs status'))
}

/** A node may be firewalled from this machine, or not built yet. One with a remedy had enrolled before. */
function isFailing({ status, remedy }: StatusResult): boolean {
  return status === 'not-enrolled' ? remedy !== undefined : status !== 'ok' && status !== 'unreachable'
}
