import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { Renewal, type RenewOptions } from './renew.js'
import type { RunReport } from './result.js'
import { ALONE, rollOut } from './roll-out.js'
import type { Run } from './run.js'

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
  await run.refuseSharedTargets([spec])

  const sameNames = known?.target === spec.target && known.extraSans.every((san) => spec.extraSans.includes(san))
  const renewal = new Renewal(run, options, {
    onlyIfNeeded: sameNames && !replace ? { onUpgrade: false, leaveInstalled: !options.restart } : undefined,
    record: () => recordNode(run, spec),
  })
  const report = await rollOut(run, [spec], ALONE, {
    work: (node, visit) => renewal.renew(node, visit),
    anyMachine: replace,
  })
  if (!run.folder.find(name) && !run.options.readOnly) run.options.progress.warn(`${name} was not recorded`)
  return report
}

/** Checked again under the folder's lock, since other runs may have recorded nodes meanwhile. */
export function recordNode(run: Run, spec: NodeSpec): Promise<void> {
  return run.folder.editNodes(async (nodes) => {
    await run.refuseSharedTargets([spec], nodes)
    const known = nodes.some(({ name }) => name === spec.name)
    return known ? nodes.map((node) => (node.name === spec.name ? spec : node)) : [...nodes, spec]
  })
}
