import { isDeepStrictEqual } from 'node:util'
import { refuseLossyRewrite } from '../cluster/config-file.js'
import { asksSigner, hasLogin, managerOf, whyNoLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { CertletError, InputError } from '../errors.js'
import { givenNames } from '../node/san-policy.js'
import type { RenewOptions } from './decide.js'
import { lookInTurn } from './kubelet-mode.js'
import { turnToFiles } from './kubelet-mode-back.js'
import { HandOver } from './kubelet-mode-move.js'
import { dismissAgent } from './managed/take-back.js'
import type { Upstream } from './proxy/setup.js'
import { Renewal } from './renew.js'
import type { RunReport } from './result.js'
import { ALONE, type Job, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { forgetReplacedMachine } from './secrets/forget.js'
import { ensureMirror, refreshMirror } from './trust/mirror.js'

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

export async function bootstrap(run: Run, options: BootstrapOptions): Promise<RunReport> {
  const { name, given, proxyCheck: upstream } = options
  const known = run.folder.find(name)
  const spec = checkNode({ name, target: name, role: 'worker', via: 'ssh', extraSans: [], ...known, ...given })
  if (!hasLogin(spec)) throw notForBootstrap(spec, known)
  if (!isDeepStrictEqual(spec, known)) refuseLossyRewrite(run.folder.dir)
  await run.refuseSharedTargets([spec])
  const proxy = upstream || run.folder.settings.proxy ? await import('./proxy/newcomer.js') : undefined
  const along: Along = proxy && upstream ? await proxy.withProxy(run, { ...options, upstream }) : (work) => work
  const advise = await proxy?.watchNewcomer(run, spec, upstream !== undefined)
  const before = run.folder.memory.get(name)
  const report = await (asksSigner(spec) ? bootstrapForSigner : bootstrapWithPair)(run, spec, options, along)
  if (before.pin !== undefined && before.pin !== run.folder.memory.get(name).pin)
    await forgetReplacedMachine(run, known ?? spec, before)
  advise?.()
  return report
}

async function bootstrapWithPair(
  run: Run,
  spec: NodeSpec,
  options: BootstrapOptions,
  along: Along,
): Promise<RunReport> {
  const { name, given, replace } = options
  const known = run.folder.find(name)
  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const renewal = await Renewal.open(run, options, {
    onlyIfNeeded: sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined,
    async record() {
      await recordNode(run, spec)
      if (known && !hasLogin(known)) await dismissAgent(run.folder, name)
    },
  })
  const work: Job['work'] = async (node, visit) => {
    const facts = given.managedBy === 'certlet' ? await lookInTurn(run, node, visit) : undefined
    return facts && (facts.kubelet.serverTlsBootstrap || (known && asksSigner(known)))
      ? turnToFiles(renewal, node, visit, facts, options)
      : renewal.renew(node, visit)
  }
  const serve = (): Promise<RunReport> => serveAlone(run, spec, options, along(work))
  const report = await serve()

  const { progress, readOnly } = run.options
  if (readOnly) return report
  if (!run.folder.find(name)) progress.warn(`${name} was not recorded; run node bootstrap again once that is mended`)
  await refreshMirror(run)
  return !known && (await lostAClaim(run, spec)) ? serve() : report
}

/** It restarts nothing: a signer learns a node's names from its entry, so a running kubelet is recorded, then moved. */
async function bootstrapForSigner(
  run: Run,
  spec: NodeSpec,
  options: BootstrapOptions,
  along: Along,
): Promise<RunReport> {
  const handOver = await HandOver.open(run, [spec], options)
  const work: Job['work'] = async (node, visit) => {
    const facts = await lookInTurn(run, node, visit)
    if (facts.listener && !facts.kubelet.serverTlsBootstrap) {
      const first = run.folder.find(spec.name) ? 'Run' : 'Bootstrap it without --managed-by, then run'
      const hint = `${first}: certlet node edit NAME --managed-by signer`
      throw new CertletError('not-asking', 'the kubelet is running with serverTLSBootstrap off', hint)
    }
    return handOver.finish(node, visit, facts, async () => {
      const known = run.folder.find(spec.name)
      await recordNode(run, spec)
      if (known && !hasLogin(known)) await dismissAgent(run.folder, spec.name)
      if (options.replace) await run.folder.memory.update(spec.name, { sans: undefined })
    })
  }
  const report = await serveAlone(run, spec, options, along(work))
  await (run.cluster && run.folder.find(spec.name) ? ensureMirror(run) : refreshMirror(run))
  return report
}

function serveAlone(run: Run, spec: NodeSpec, options: BootstrapOptions, work: Job['work']): Promise<RunReport> {
  return rollOut(run, spec, { ...ALONE, settleMs: options.settleMs }, { work, anyMachine: options.replace })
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
async function lostAClaim(run: Run, spec: NodeSpec): Promise<boolean> {
  if (!run.folder.find(spec.name)) return false
  await run.catchUp()
  const { address, sans = [] } = run.folder.memory.get(spec.name)
  const given = givenNames(spec, [address])
  return sans.some((name) => !given.includes(name) && run.holders.otherThan(spec.name, name) !== undefined)
}

/** Checked again under the folder's lock, since other runs may have recorded nodes meanwhile. */
export function recordNode(run: Run, spec: NodeSpec): Promise<void> {
  return run.folder.editNodes(async (nodes) => {
    await run.refuseSharedTargets([spec], nodes)
    const known = nodes.some(({ name }) => name === spec.name)
    return known ? nodes.map((node) => (node.name === spec.name ? spec : node)) : [...nodes, spec]
  })
}
