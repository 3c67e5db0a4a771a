// The two rollouts of a CA rotation: the CA bundle, and new certificates.
import type { Context } from '../../../core/context/context.js'
import { Journal, type JournalRun } from '../../../core/folder/journal.js'
import { isRunningHere } from '../../../core/folder/lock/owner.js'
import { managerOf } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { CaFiles, refuseForeignCa } from '../../../core/node/ca-files.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import { RolloutPlan } from '../../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import { type RolloutOptions, rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import type { Selection } from '../../../core/rollout/select.js'
import { type CertletError, InputError } from '../../../lib/errors.js'
import { renewalWork, skipSignerNodeWithoutLogin } from '../../kubelet-certs/index.js'
import { isStillToRenew } from './dependents.js'

export type ReissueOptions = RenewOptions & RolloutOptions & Selection

export const NO_NODES: RunReport = { nodes: [], stopped: undefined, resumable: false }

/** Checks every selected node again, as any may have been rolled back. From the last run it takes the interrupted nodes. */
class StagePlan extends RolloutPlan {
  readonly #last: JournalRun | undefined

  constructor(context: Context, command: string, { names, role }: Selection) {
    super(context, command, { names, role, resume: false }, {})
    this.#last = new Journal(context.folder.dir).runsOf(command).at(-1)
    const { owner, pending } = this.#last ?? {}
    if (owner && pending?.size && owner.pid !== process.pid && isRunningHere(owner))
      throw new InputError('still-running', `pki rotate is still running, as process ${owner.pid}`, 'Let it finish.')
  }

  override get startedAt(): number | undefined {
    return this.#last && Date.parse(this.#last.at)
  }

  override interrupted(name: string): string | undefined {
    return this.#last?.pending.has(name) ? this.#last.switching.get(name) : undefined
  }
}

/** Gives every node the folder's bundle. It needs no key, and restarts nothing. */
export async function distributeBundle(context: Context, replaceCa: boolean): Promise<RunReport> {
  const { folder, cas } = context
  if (folder.nodes.length === 0) return NO_NODES
  const work = async (node: RemoteNode): Promise<NodeResult> => {
    const { name, role } = node.spec
    const { ca } = await node.inspect()
    if (!replaceCa) refuseForeignCa(ca, cas)
    const files = new CaFiles(ca, { cas, controlPlane: role === 'control-plane', key: undefined, keepKey: true })
    await files.apply(node)
    return { name, outcome: files.plan.length > 0 ? 'installed' : 'skipped', detail: 'it has the CA bundle' }
  }
  const passOver = (spec: NodeSpec): string => `its ${managerOf(spec)} fetches the CA bundle`
  const plan = new StagePlan(context, 'pki rotate: bundle', { names: [] })
  return rollOut(context, plan, SINGLE_NODE, {
    work,
    skipReason: passOver,
    skipIfLoginFails: skipSignerNodeWithoutLogin(context),
    canary: false,
  })
}

/** Issues from the signing CA to each selected node that is not on it. `signerLag` says why a signer would not. */
export async function reissue(context: Context, options: ReissueOptions, signerLag?: CertletError): Promise<RunReport> {
  if (context.folder.nodes.length === 0) return NO_NODES
  const [issuer] = context.cas.bundle
  const plan = new StagePlan(context, `pki rotate: leaves of ${issuer.fingerprint.slice(0, 16)}`, options)
  const onlyIfNeeded = { onUpgrade: false, leaveInstalled: !options.restart, issuer }
  const work = await renewalWork(context, plan, options, { onlyIfNeeded }, signerLag)
  const passOver = (spec: NodeSpec): string =>
    `its ${managerOf(spec)} ${isStillToRenew(context, spec) ? 'is still to renew it' : 'renews it'}`
  return rollOut(context, plan, options, {
    work,
    skipReason: passOver,
    skipIfLoginFails: skipSignerNodeWithoutLogin(context),
    canary: options.restart,
  })
}
