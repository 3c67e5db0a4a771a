import { revokeCredentialsOf } from '../cluster/credentials.js'
import { hasLogin, managerOf, takeBack, whyNoLogin } from '../cluster/managers.js'
import type { Manager, NodeSpec } from '../cluster/model.js'
import { asCertletError, InputError } from '../errors.js'
import { takeCaKeyBack } from '../node/ca-files.js'
import { inParallel } from '../rollout/limits.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import { refuseLosingLastKey } from './ca-sync.js'
import type { KubeOptions } from './kubernetes.js'
import { restoreNode } from './restore.js'
import type { NodeResult, RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import { LANES, type Run } from './run.js'
import { followInMirror } from './trust/mirror.js'

export interface RemoveOptions extends RolloutOptions, AgendaOptions {
  restore: boolean
  force: boolean
  caKeyFile: string | undefined
  /** For the mirror. */
  kube?: Omit<KubeOptions, 'timeoutMs'>
}

export interface RemoveReport extends RunReport {
  removed: string[]
}

const AFTERWARDS: Record<Manager, string> = {
  certlet: '',
  agent: ', and cannot renew it',
  signer: ", and renews it as far as the signer's --allow-cidr and --allow-dns-suffix go",
}

const KEEPS_PROXY = 'it keeps its proxy settings, with any password; --restore would have removed them'

export async function remove(run: Run, options: RemoveOptions): Promise<RemoveReport> {
  const agenda = new Agenda(run, 'node remove --restore', options, { force: options.force })
  const { force } = agenda.flags
  const [unreached] = agenda.passedOver
  if (options.restore && unreached) throw cannotRestore(unreached)
  const specs = [...agenda.specs, ...agenda.passedOver]
  if (!force) await refuseLosingLastKey(run, specs, options.caKeyFile)
  const report = options.restore
    ? await rollOut(run, agenda, options, { work: (node, visit) => restoreNode(run, node, visit, force) })
    : {
        nodes: await inParallel(specs, LANES, (spec) => release(run, spec)),
        stopped: undefined,
        resumable: false,
      }
  if (run.options.readOnly) return { ...report, removed: [] }
  const removed = report.nodes
    .filter(({ error, outcome }) => (!error || error.code === 'pods-not-ready') && outcome !== 'not-started')
    .map(({ name }) => name)
  await forgetNodes(run, removed)
  await followInMirror(run, options.kube, removed)
  return { ...report, removed }
}

function cannotRestore(spec: NodeSpec): InputError {
  const hint = `Leave out --restore, and it keeps its certificate. Or first take it back: ${takeBack(spec.name)}`
  return new InputError('not-managed', `${spec.name} cannot be restored: ${whyNoLogin(spec)}`, hint)
}

export async function forgetNodes({ folder }: Pick<Run, 'folder'>, names: readonly string[]): Promise<void> {
  const gone = new Set(names)
  // First, since a run that is cut off later could not be repeated for a node that is gone.
  await revokeCredentialsOf(folder.dir, names)
  await folder.editNodes((nodes) => nodes.filter(({ name }) => !gone.has(name)))
  await folder.memory.forget(names)
}

/** The node keeps its certificate, and is reached only if it may hold the CA key. A dead node can still be removed. */
async function release(run: Run, spec: NodeSpec): Promise<NodeResult> {
  const { name } = spec
  const { progress, readOnly } = run.options
  const { holdsCaKey, hasProxy } = run.folder.memory.get(name)
  const mayHoldKey = (spec.role === 'control-plane' && hasLogin(spec)) || holdsCaKey
  if (readOnly) {
    const aboutKey = hasLogin(spec) ? 'take the CA key back' : 'leave the CA key that it may still hold'
    const plan = [mayHoldKey && aboutKey, hasProxy && 'leave its proxy settings, with any password', 'forget the node']
    return { name, outcome: 'not-started', plan: plan.filter((step) => typeof step === 'string') }
  }
  const warnings = hasProxy ? [KEEPS_PROXY] : []
  if (mayHoldKey) {
    await run
      .visit(spec, async (node) => takeCaKeyBack(node, (await node.inspect()).ca, run.cas))
      .catch((error: unknown) => {
        warnings.push(
          `it may still hold the CA key, so wipe its disk or delete kubelet-ca.key there: ${asCertletError(error).message}`,
        )
      })
  }
  for (const warning of warnings) progress.warn(`${name}: ${warning}`)
  progress.finish(name)
  return {
    name,
    outcome: 'skipped',
    detail: `it keeps its certificate${AFTERWARDS[managerOf(spec)]}`,
    warnings,
  }
}
