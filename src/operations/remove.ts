import { refuseLossyRewrite } from '../cluster/config-file.js'
import { revokeCredentialsOf } from '../cluster/credentials.js'
import { holdsSecrets, recordLeftSecrets, type SecretHolder } from '../cluster/left-secrets.js'
import { hasLogin, managerOf, takeBack, whyNoLogin } from '../cluster/managers.js'
import type { Manager, NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import { inParallel } from '../rollout/limits.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import { refuseLosingLastKey } from './ca-sync.js'
import type { KubeOptions } from './kubernetes.js'
import { restoreNode } from './restore.js'
import type { NodeResult, RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import { LANES, type Run } from './run.js'
import { describeSecrets, goneFrom, holdersOf, mayHoldMore, stillStray } from './secrets/holders.js'
import { takeBackOrRecord } from './secrets/take-back.js'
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

export async function remove(run: Run, options: RemoveOptions): Promise<RemoveReport> {
  refuseLossyRewrite(run.folder.dir)
  const agenda = new Agenda(run, 'node remove --restore', options, { force: options.force })
  const { force } = agenda.flags
  const [unreached] = agenda.passedOver
  if (options.restore && unreached) throw cannotRestore(unreached)
  const specs = [...agenda.specs, ...agenda.passedOver]
  if (!force) await refuseLosingLastKey(run, specs, options.caKeyFile)
  const holders = holdersOf(run.folder, specs)
  const restoring = { force, caKeyFile: options.caKeyFile, leaving: specs.map(({ name }) => name) }
  const report = options.restore
    ? await rollOut(run, agenda, options, {
        work: (node, visit) => restoreNode(run, node, visit, restoring),
      })
    : { nodes: await release(run, holders, options), stopped: undefined, resumable: false }
  if (run.options.readOnly) return { ...report, removed: [] }
  const removed = report.nodes
    .filter(({ error, outcome }) => (!error || error.code === 'pods-not-ready') && outcome !== 'not-started')
    .map(({ name }) => name)
  if (options.restore) {
    const restored = holders.filter((holder) => holdsSecrets(holder) && removed.includes(holder.node.name))
    await recordLeftSecrets(
      run.folder.dir,
      restored.map((holder) => ({ ...holder, caKeys: [], proxyPassword: false })),
    )
    await forgetNodes(run, removed)
  }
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

/** The nodes keep their certificates. A dead one can still be removed: what it may hold stays on record. */
async function release(run: Run, holders: readonly SecretHolder[], options: RemoveOptions): Promise<NodeResult[]> {
  const { progress, readOnly } = run.options
  if (readOnly) return holders.map(planRelease)
  await recordLeftSecrets(run.folder.dir, holders.filter(holdsSecrets))
  await forgetNodes(
    run,
    holders.map(({ node }) => node.name),
  )
  // A machine that stays in the folder under another name keeps what it needs there.
  const strays = new Map(stillStray(run.folder, holders).map((stray) => [stray.node.name, stray]))
  const gone = new Set(goneFrom(run.folder, holders))
  return inParallel(holders, LANES, async (holder): Promise<NodeResult> => {
    const { node } = holder
    const worthALook = !holdsSecrets(holder) && (mayHoldMore(run.folder, holder) || node.role === 'control-plane')
    const visited = worthALook ? holder : strays.get(node.name)
    const said = visited ? await takeBackOrRecord(run, visited, { ...options, isGone: gone.has(holder) }) : []
    const warnings = said.map((text) => `it ${text}`)
    for (const warning of warnings) progress.warn(`${node.name}: ${warning}`)
    progress.finish(node.name)
    return {
      name: node.name,
      outcome: 'skipped',
      detail: `it keeps its certificate${AFTERWARDS[managerOf(node)]}`,
      warnings,
    }
  })
}

function planRelease(holder: SecretHolder): NodeResult {
  const secrets = describeSecrets(holder)
  const step = hasLogin(holder.node) ? `take ${secrets} back` : `note that it may still hold ${secrets}`
  return { name: holder.node.name, outcome: 'not-started', plan: [...(secrets ? [step] : []), 'forget the node'] }
}
