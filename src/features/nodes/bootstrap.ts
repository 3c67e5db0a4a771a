import { isDeepStrictEqual } from 'node:util'
import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { checkNode } from '../../core/folder/config/schema.js'
import { hasLogin, managerOf, usesSigner, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import { givenNames } from '../../core/node/san-policy.js'
import type { RunReport } from '../../core/rollout/result.js'
import { ALONE, type Job, rollOut } from '../../core/rollout/roll-out.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { revokeAgent } from '../enrollment/index.js'
import { HandOver, lookInTurn, Renewal, turnToFiles } from '../kubelet-certs/index.js'
import type { Upstream } from '../proxy/index.js'
import { loadProxyBootstrap } from '../proxy/index.js'
import { ensureInventoryConfigMap, refreshInventoryConfigMap } from '../signer/index.js'
import { forgetReplacedMachine } from './secrets/forget.js'

export interface BootstrapOptions extends RenewOptions {
  name: string
  /** What the flags said. The rest stays as recorded. */
  given: Partial<NodeSpec>
  /** Accept another machine under this name. */
  replace: boolean
  settleMs: number
  /** Given, the node gets the folder's proxy too, after a check that asks the proxy for this. */
  proxyCheck?: Upstream | undefined
}

/** Adds to the work on a node. */
type Along = (work: Job['work']) => Job['work']

export async function bootstrap(context: Context, options: BootstrapOptions): Promise<RunReport> {
  const { name, given, proxyCheck: upstream } = options
  const known = context.folder.find(name)
  const spec = checkNode({ name, target: name, role: 'worker', via: 'ssh', extraSans: [], ...known, ...given })
  if (!hasLogin(spec)) throw notForBootstrap(spec, known)
  if (!isDeepStrictEqual(spec, known)) refuseLossyRewrite(context.folder.dir)
  await context.connections.refuseSharedTargets([spec])
  const proxy = upstream || context.folder.settings.proxy ? await loadProxyBootstrap() : undefined
  const along: Along = proxy && upstream ? await proxy.withProxy(context, { ...options, upstream }) : (work) => work
  const advise = await proxy?.prepareProxyAdvice(context, spec, upstream !== undefined)
  const before = context.folder.state.get(name)
  const report = await (usesSigner(spec) ? bootstrapForSigner : bootstrapWithPair)(context, spec, options, along)
  if (before.pin !== undefined && before.pin !== context.folder.state.get(name).pin)
    await forgetReplacedMachine(context, known ?? spec, before)
  advise?.()
  return report
}

async function bootstrapWithPair(
  context: Context,
  spec: NodeSpec,
  options: BootstrapOptions,
  along: Along,
): Promise<RunReport> {
  const { name, given, replace } = options
  const known = context.folder.find(name)
  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const renewal = await Renewal.open(context, options, {
    onlyIfNeeded: sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined,
    async record() {
      await recordNode(context, spec)
      if (known && !hasLogin(known)) await revokeAgent(context.folder, name)
    },
  })
  const work: Job['work'] = async (node, task) => {
    const facts = given.managedBy === 'certlet' ? await lookInTurn(context, node, task) : undefined
    return facts && (facts.kubelet.serverTlsBootstrap || (known && usesSigner(known)))
      ? turnToFiles(renewal, node, task, facts, options)
      : renewal.renew(node, task)
  }
  const serve = (): Promise<RunReport> => serveAlone(context, spec, options, along(work))
  const report = await serve()

  const { progress, dryRun } = context
  if (dryRun) return report
  if (!context.folder.find(name))
    progress.warn(`${name} was not recorded; run node bootstrap again once that is mended`)
  await refreshInventoryConfigMap(context)
  return !known && (await lostAClaim(context, spec)) ? serve() : report
}

/** It restarts nothing: a signer learns a node's names from its entry, so a running kubelet is recorded, then moved. */
async function bootstrapForSigner(
  context: Context,
  spec: NodeSpec,
  options: BootstrapOptions,
  along: Along,
): Promise<RunReport> {
  const handOver = await HandOver.open(context, [spec], options)
  const work: Job['work'] = async (node, task) => {
    const facts = await lookInTurn(context, node, task)
    if (facts.listener && !facts.kubelet.serverTlsBootstrap) {
      const first = context.folder.find(spec.name) ? 'Run' : 'Bootstrap it without --managed-by, then run'
      const hint = `${first}: certlet node edit NAME --managed-by signer`
      throw new CertletError('not-asking', 'the kubelet is running with serverTLSBootstrap off', hint)
    }
    return handOver.finish(node, task, facts, async () => {
      const known = context.folder.find(spec.name)
      await recordNode(context, spec)
      if (known && !hasLogin(known)) await revokeAgent(context.folder, spec.name)
      if (options.replace) await context.folder.state.update(spec.name, { sans: undefined })
    })
  }
  const report = await serveAlone(context, spec, options, along(work))
  await (context.cluster.api && context.folder.find(spec.name)
    ? ensureInventoryConfigMap(context)
    : refreshInventoryConfigMap(context))
  return report
}

function serveAlone(
  context: Context,
  spec: NodeSpec,
  options: BootstrapOptions,
  work: Job['work'],
): Promise<RunReport> {
  return rollOut(context, spec, { ...ALONE, settleMs: options.settleMs }, { work, anyMachine: options.replace })
}

function notForBootstrap(spec: NodeSpec, known: NodeSpec | undefined): InputError {
  if (known && !hasLogin(known)) {
    const hint = `To take it back from its ${managerOf(known)}, add --managed-by certlet.`
    return new InputError('not-managed', `${spec.name} cannot be bootstrapped: ${whyNoLogin(known)}`, hint)
  }
  const hint = `Leave out --managed-by. To hand a recorded node over: certlet node edit ${spec.name} --managed-by ${managerOf(spec)}`
  return new InputError('usage', 'node bootstrap is for nodes that certlet logs in to', hint)
}

/** First bootstraps that run at once cannot see each other's names until they are recorded. */
async function lostAClaim(context: Context, spec: NodeSpec): Promise<boolean> {
  if (!context.folder.find(spec.name)) return false
  await context.sans.refresh()
  const { address, sans = [] } = context.folder.state.get(spec.name)
  const given = givenNames(spec, [address])
  return sans.some((name) => !given.includes(name) && context.sans.owners.otherThan(spec.name, name) !== undefined)
}

/** Checked again under the folder's lock, since other runs may have recorded nodes meanwhile. */
export function recordNode(context: Context, spec: NodeSpec): Promise<void> {
  return context.folder.editNodes(async (nodes) => {
    await context.connections.refuseSharedTargets([spec], nodes)
    const known = nodes.some(({ name }) => name === spec.name)
    return known ? nodes.map((node) => (node.name === spec.name ? spec : node)) : [...nodes, spec]
  })
}
