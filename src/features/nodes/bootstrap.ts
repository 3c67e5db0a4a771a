import { isDeepStrictEqual } from 'node:util'
import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { holdsSecrets, recordLeftSecrets } from '../../core/folder/left-secrets.js'
import { hasLogin, managerOf, usesSigner, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../core/folder/model.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import { givenNames } from '../../core/node/san-policy.js'
import type { RunReport } from '../../core/rollout/result.js'
import { type Job, rollOut, SINGLE_NODE } from '../../core/rollout/roll-out.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { revokeAgent } from '../enrollment/index.js'
import { inspectInSlot, Renewal, SignerHandover, turnToFiles } from '../kubelet-certs/index.js'
import { loadProxyBootstrap, type Upstream } from '../proxy/index.js'
import { ensureInventoryConfigMap, refreshInventoryConfigMap } from '../signer/index.js'
import { entryFor, recordNode } from './entries.js'
import { cleanUp } from './secrets/cleanup.js'
import { secretsOn } from './secrets/records.js'

interface BootstrapOptions extends RenewOptions {
  name: string
  /** The fields that flags gave. The others stay as recorded. */
  given: Partial<NodeSpec>
  /** Accept another machine under this name. */
  replace: boolean
  settleMs: number
  /** If set, the node gets the folder's proxy too, after a check that the proxy reaches this host. */
  proxyCheck?: Upstream | undefined
}

type RunOnNode = (work: Job['work']) => Promise<RunReport>

export async function bootstrap(context: Context, options: BootstrapOptions): Promise<RunReport> {
  const { folder } = context
  const { name, settleMs, proxyCheck: upstream } = options
  const known = folder.find(name)
  const spec = entryFor(folder, name, options.given)
  if (!hasLogin(spec)) throw notForBootstrap(spec, known)
  if (!isDeepStrictEqual(spec, known)) refuseLossyRewrite(folder.dir)
  await context.connections.refuseSharedTargets([spec])
  const proxy = upstream || folder.settings.proxy ? await loadProxyBootstrap() : undefined
  const addProxy = upstream && (await proxy?.withProxy(context, { ...options, upstream }))
  const adviseOnProxy = await proxy?.prepareProxyAdvice(context, spec, upstream !== undefined)
  const run: RunOnNode = (work) =>
    rollOut(
      context,
      spec,
      { ...SINGLE_NODE, settleMs },
      { work: addProxy?.(work) ?? work, anyMachine: options.replace },
    )
  const before = folder.state.get(name)
  const report = await (usesSigner(spec) ? bootstrapForSigner : bootstrapWithPair)(context, spec, options, run)
  if (before.pin !== undefined && before.pin !== folder.state.get(name).pin)
    await cleanUpReplacedMachine(context, known ?? spec, before)
  adviseOnProxy?.()
  return report
}

async function bootstrapWithPair(
  context: Context,
  spec: NodeSpec,
  options: BootstrapOptions,
  run: RunOnNode,
): Promise<RunReport> {
  const { name, given, replace } = options
  const known = context.folder.find(name)
  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const renewal = await Renewal.open(context, options, {
    onlyIfNeeded: sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined,
    record: () => recordWithLogin(context, spec),
  })
  const work: Job['work'] = async (node, task) => {
    const facts = given.managedBy === 'certlet' ? await inspectInSlot(context, node, task) : undefined
    return facts && (facts.kubelet.serverTlsBootstrap || (known && usesSigner(known)))
      ? turnToFiles(renewal, node, task, facts, options)
      : renewal.renew(node, task)
  }
  const report = await run(work)
  if (context.dryRun) return report
  const isRecorded = context.folder.find(name) !== undefined
  if (!isRecorded) context.progress.warn(`${name} was not recorded; fix the error and run node bootstrap again`)
  await refreshInventoryConfigMap(context)
  return isRecorded && !known && (await sharesSanWithOtherNode(context, spec)) ? run(work) : report
}

/** Restarts nothing. The signer learns a node's names from its entry, so a running kubelet is recorded before it moves. */
async function bootstrapForSigner(
  context: Context,
  spec: NodeSpec,
  options: BootstrapOptions,
  run: RunOnNode,
): Promise<RunReport> {
  const { folder } = context
  const handOver = await SignerHandover.open(context, [spec], options)
  const report = await run(async (node, task) => {
    const facts = await inspectInSlot(context, node, task)
    if (facts.listener && !facts.kubelet.serverTlsBootstrap) {
      const first = folder.find(spec.name) ? 'Run' : 'Bootstrap it without --managed-by, then run'
      const hint = `${first}: certlet node edit NAME --managed-by signer`
      throw new CertletError('not-asking', 'the kubelet is running with serverTLSBootstrap off', hint)
    }
    return handOver.finish(node, task, facts, async () => {
      await recordWithLogin(context, spec)
      if (options.replace) await folder.state.update(spec.name, { sans: undefined })
    })
  })
  await (context.cluster.api && folder.find(spec.name) ? ensureInventoryConfigMap : refreshInventoryConfigMap)(context)
  return report
}

/** An agent that managed the node until now may no longer renew. */
async function recordWithLogin(context: Context, spec: NodeSpec): Promise<void> {
  const known = context.folder.find(spec.name)
  await recordNode(context, spec)
  if (known && !hasLogin(known)) await revokeAgent(context.folder, spec.name)
}

function notForBootstrap(spec: NodeSpec, known: NodeSpec | undefined): InputError {
  if (known && !hasLogin(known)) {
    const hint = `To manage it with certlet in place of its ${managerOf(known)}, add --managed-by certlet.`
    return new InputError('not-managed', `${spec.name} cannot be bootstrapped: ${whyNoLogin(known)}`, hint)
  }
  const hint = `Leave out --managed-by. To hand a recorded node over: certlet node edit ${spec.name} --managed-by ${managerOf(spec)}`
  return new InputError('usage', 'node bootstrap is for nodes that certlet logs in to', hint)
}

/** Two first bootstraps that run at once can both claim a name, since neither node is recorded yet. */
async function sharesSanWithOtherNode(
  { folder, sans }: Pick<Context, 'folder' | 'sans'>,
  spec: NodeSpec,
): Promise<boolean> {
  await sans.refresh()
  const { address, sans: issued = [] } = folder.state.get(spec.name)
  const given = givenNames(spec, [address])
  return issued.some((name) => !given.includes(name) && sans.owners.otherThan(spec.name, name) !== undefined)
}

/** Removes the secrets from the machine that had this name. `node` and `state` are from before its replacement. */
async function cleanUpReplacedMachine(context: Context, node: NodeSpec, state: NodeState): Promise<void> {
  const { folder } = context
  // An import or an edit may have given the entry the new machine's target already.
  const { target = node.target } = state
  const removed = secretsOn(folder, [{ ...node, target }], () => state).filter(holdsSecrets)
  await recordLeftSecrets(folder.dir, removed)
  const isTaken = folder.nodes.some((each) => each.target === target && each.port === node.port)
  const reasonToSkip = () => (isTaken ? 'a recorded node has its target' : undefined)
  const notices = await cleanUp(context, { removed, reasonToSkip }, { caKeyFile: undefined })
  for (const notice of notices.get(node.name) ?? [])
    context.progress.warn(`the machine that was ${node.name} ${notice}`)
}
