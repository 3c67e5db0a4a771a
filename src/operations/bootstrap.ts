import { hasLogin, managerOf, whyNoLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { InputError } from '../errors.js'
import { givenNames } from '../node/san-policy.js'
import type { RenewOptions } from './decide.js'
import { dismissAgent } from './managed/take-back.js'
import { Renewal } from './renew.js'
import type { RunReport } from './result.js'
import { ALONE, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { refreshMirror } from './trust/mirror.js'

export interface BootstrapOptions extends RenewOptions {
  name: string
  /** What the flags said. The rest stays as recorded. */
  given: Partial<NodeSpec>
  /** Accept another machine under this name. */
  replace: boolean
}

export async function bootstrap(run: Run, options: BootstrapOptions): Promise<RunReport> {
  const { name, given, replace } = options
  const known = run.folder.find(name)
  const spec = checkNode({ name, target: name, role: 'worker', via: 'ssh', extraSans: [], ...known, ...given })
  if (!hasLogin(spec)) throw notForBootstrap(spec, known)
  await run.refuseSharedTargets([spec])

  const before = run.folder.memory.get(name)
  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const renewal = await Renewal.open(run, options, {
    onlyIfNeeded: sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined,
    async record() {
      await recordNode(run, spec)
      if (known && !hasLogin(known)) await dismissAgent(run.folder, name)
    },
  })
  const serve = (): Promise<RunReport> =>
    rollOut(run, spec, ALONE, { work: (node, visit) => renewal.renew(node, visit), anyMachine: replace })
  const report = await serve()

  const { progress, readOnly } = run.options
  if (readOnly) return report
  if (!run.folder.find(name)) progress.warn(`${name} was not recorded; run node bootstrap again once that is mended`)
  if (before.holdsCaKey && before.pin !== run.folder.memory.get(name).pin) {
    progress.warn(
      `the machine that was ${name} may still hold the CA key, so wipe its disk or delete kubelet-ca.key there`,
    )
  }
  await refreshMirror(run)
  return !known && (await lostAClaim(run, spec)) ? serve() : report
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
