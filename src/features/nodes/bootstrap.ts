import { isDeepStrictEqual } from 'node:util'
import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { holdsSecrets, recordLeftSecrets } from '../../core/folder/left-secrets.js'
import { hasLogin, managerOf, usesSigner, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../core/folder/model.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import { givenNames } from '../../core/node/san-policy.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type Job, rollOut, SINGLE_NODE } from '../../core/rollout/roll-out.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { revokeAgent } from '../enrollment/index.js'
import {
  inspectInSlot,
  type Renewal,
  renewalWork,
  renewPair,
  turnToFiles,
  turnToSigner,
} from '../kubelet-certs/index.js'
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

export async function bootstrap(context: Context, options: BootstrapOptions): Promise<RunReport> {
  const { folder } = context
  const { name, settleMs, proxyCheck: upstream } = options
  const known = folder.find(name)
  const spec = entryFor(folder, name, options.given)
  if (!hasLogin(spec)) throw notForBootstrap(spec, known)
  if (!isDeepStrictEqual(spec, known)) refuseLossyRewrite(folder.dir)
  await context.connections.refuseSharedTargets([spec])
  if (spec.via === 'pod') await context.cluster.connectForPods()
  const proxy = upstream || folder.settings.proxy ? await loadProxyBootstrap() : undefined
  const addProxy = upstream && (await proxy?.withProxy(context, { ...options, upstream }))
  const adviseOnProxy = await proxy?.prepareProxyAdvice(context, spec, upstream !== undefined)
  const before = folder.state.get(name)
  const work = await bootstrapWork(context, spec, options)
  const job = { work: addProxy?.(work) ?? work, anyMachine: options.replace }
  const run = (): Promise<RunReport> => rollOut(context, spec, { ...SINGLE_NODE, settleMs }, job)
  let report = await run()
  const isRecorded = folder.find(name) !== undefined
  if (usesSigner(spec)) {
    await (context.cluster.api && isRecorded ? ensureInventoryConfigMap : refreshInventoryConfigMap)(context)
  } else if (!context.dryRun) {
    if (!isRecorded) context.progress.warn(`${name} was not recorded; fix the error and run node bootstrap again`)
    await refreshInventoryConfigMap(context)
    if (isRecorded && !known && (await sharesSanWithOtherNode(context, spec))) report = await run()
  }
  if (before.pin !== undefined && before.pin !== folder.state.get(name).pin)
    await cleanUpReplacedMachine(context, known ?? spec, before)
  adviseOnProxy?.()
  return report
}

function bootstrapWork(context: Context, spec: NodeSpec, options: BootstrapOptions): Promise<Job['work']> {
  const { folder } = context
  const { name, given, replace } = options
  const known = folder.find(name)
  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const onlyIfNeeded = sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined
  const record = async (): Promise<void> => {
    const hadAgent = !hasLogin(folder.find(name) ?? spec)
    await recordNode(context, spec)
    if (hadAgent) await revokeAgent(folder, name)
    if (replace && usesSigner(spec)) await folder.state.update(name, { sans: undefined })
  }
  return renewalWork(context, [spec], { ...options, onlyIfNeeded, record }, async (renewal) => {
    if (usesSigner(spec)) return bootstrapForSigner(renewal, known)
    const facts = given.managedBy === 'certlet' ? await inspectInSlot(renewal) : undefined
    const leavesSigner = facts && (facts.kubelet.serverTlsBootstrap || (known && usesSigner(known)))
    return leavesSigner ? turnToFiles(renewal, facts) : renewPair(renewal)
  })
}

/** Restarts nothing. The signer learns a node's names from its entry, so a running kubelet is recorded before it moves. */
async function bootstrapForSigner(renewal: Renewal, known: NodeSpec | undefined): Promise<NodeResult> {
  const facts = await inspectInSlot(renewal)
  if (!facts.listener || facts.kubelet.serverTlsBootstrap) return turnToSigner(renewal, facts, true)
  const first = known ? 'Run' : 'Bootstrap it without --managed-by, then run'
  const hint = `${first}: certlet node edit NAME --managed-by signer`
  throw new CertletError('not-asking', 'the kubelet is running with serverTLSBootstrap off', hint)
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
async function sharesSanWithOtherNode({ folder, sans }: Context, spec: NodeSpec): Promise<boolean> {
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
