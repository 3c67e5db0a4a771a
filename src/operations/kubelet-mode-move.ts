import { openSigner } from '../authority/signer.js'
import { asksSigner, hasLogin, managerOf, takeBack, whyNoLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { asCertletError, InputError } from '../errors.js'
import { refuseForeignCa } from '../node/ca-files.js'
import { staysDown } from '../node/last-restart.js'
import type { ModeFacts } from '../node/mode-facts.js'
import type { RemoteNode } from '../node/remote-node.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import { getsCaKey, syncCaFiles } from './ca-sync.js'
import type { RenewOptions } from './decide.js'
import { lookInTurn, turnToSigner } from './kubelet-mode.js'
import { turnToFiles } from './kubelet-mode-back.js'
import { refuseAlias } from './managed/cannot-renew.js'
import { rememberMachine } from './memory.js'
import { Renewal } from './renew.js'
import type { NodeResult, RunReport } from './result.js'
import { type Job, type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { guardNewIssuer } from './trust/client-guard.js'
import { ensureMirror, refreshMirror } from './trust/mirror.js'
import type { Visit } from './visit.js'

export interface MoveOptions extends RenewOptions, RolloutOptions, AgendaOptions {
  to: 'signer' | 'certlet'
}

const NO_MIRROR =
  'without a kubeconfig, a signer in a pod is not told of these nodes, and a failure has no reason; see --kubeconfig'

/** Moves running nodes to or from serverTLSBootstrap. An entry changes only once its node has. */
export async function move(run: Run, given: MoveOptions): Promise<RunReport> {
  const { to } = given
  const agenda = new Agenda(run, `node edit --managed-by ${to}`, given, {
    force: given.force,
    'replace-ca': given.replaceCa,
  })
  const options = { ...given, force: agenda.flags.force, replaceCa: agenda.flags['replace-ca'] }
  const [unreached] = agenda.passedOver
  if (unreached && agenda.specs.length + agenda.finished.length === 0) {
    const message = `${unreached.name} cannot be moved: ${whyNoLogin(unreached)}`
    throw new InputError('not-managed', message, `First take it back: ${takeBack(unreached.name)}`)
  }
  await run.refuseSharedTargets(agenda.specs)
  const work = await (to === 'signer' ? signerWork(run, agenda.specs, options) : filesWork(run, options))
  const passOver = (spec: NodeSpec): string => `${whyNoLogin(spec)}; to take it back: ${takeBack(spec.name)}`
  const report = await rollOut(run, agenda, options, { work, passOver })
  await refreshMirror(run)
  return report
}

function recordManager(run: Run, name: string, managedBy: MoveOptions['to']): Promise<void> {
  return run.folder.editNodes((nodes) =>
    nodes.map((node) =>
      node.name === name && managerOf(node) !== managedBy ? checkNode({ ...node, managedBy }) : node,
    ),
  )
}

async function signerWork(run: Run, specs: readonly NodeSpec[], options: RenewOptions): Promise<Job['work']> {
  const isNew = ({ name }: NodeSpec): boolean => options.replaceCa || run.folder.memory.get(name).pin === undefined
  const handOver = await HandOver.open(run, specs.filter(isNew), options)
  if (run.cluster) await ensureMirror(run)
  else run.options.progress.warn(NO_MIRROR)
  return async (node, visit) =>
    handOver.finish(node, visit, await lookInTurn(run, node, visit), () => recordManager(run, node.spec.name, 'signer'))
}

async function filesWork(run: Run, options: RenewOptions): Promise<Job['work']> {
  const renewal = await Renewal.open(run, options, {
    onlyIfNeeded: { onUpgrade: false, leaveInstalled: false },
    record: ({ name }) => recordManager(run, name, 'certlet'),
  })
  return async (node, visit) => {
    const facts = await lookInTurn(run, node, visit)
    if (asksSigner(node.spec) || facts.kubelet.serverTlsBootstrap || facts.pinned)
      return turnToFiles(renewal, node, visit, facts, options)
    const plan = run.options.readOnly ? { plan: [] } : {}
    return { name: node.spec.name, outcome: 'skipped', detail: 'certlet manages it already', ...plan }
  }
}

/** Whether a node that is recorded as certlet's has a kubelet that ignores kubelet.crt. One out of reach has not. */
export async function hasStrayed(run: Run, spec: NodeSpec): Promise<boolean> {
  if (!hasLogin(spec)) return false
  return run
    .visit(spec, async (node) => (await node.inspect()).kubelet.serverTlsBootstrap)
    .catch((error: unknown) => {
      run.options.progress.warn(`${spec.name}: its kubelet was not looked at: ${asCertletError(error).message}`)
      return false
    })
    .finally(() => run.options.progress.finish(spec.name))
}

/** Hands nodes to the signer. Those that are new to the folder get their CA files too. */
export class HandOver {
  private constructor(
    private readonly run: Run,
    private readonly newcomers: ReadonlySet<string>,
    private readonly keyPem: string | undefined,
    private readonly options: RenewOptions,
  ) {}

  static async open(run: Run, newcomers: readonly NodeSpec[], options: RenewOptions): Promise<HandOver> {
    const needsKey = newcomers.some((spec) => getsCaKey(run, spec))
    const signer = needsKey ? await openSigner(run.folder, options.caKeyFile, run.options.prompter) : undefined
    return new HandOver(run, new Set(newcomers.map(({ name }) => name)), signer?.keyPem, options)
  }

  async finish(node: RemoteNode, visit: Visit, facts: ModeFacts, record: () => Promise<void>): Promise<NodeResult> {
    const { run, options } = this
    const { name } = node.spec
    const entry = run.folder.find(name)
    const recorded = entry !== undefined && asksSigner(entry)
    refuseAlias(run, name, facts.kubelet.nodeName)
    if (!options.replaceCa) refuseForeignCa(facts.ca, run.cas)
    visit.warnings.push(...(await guardNewIssuer(run, node, facts, { ...options, changesMode: true })))
    const { problem, ...result } = await turnToSigner(run, node, visit, facts, { force: options.force, recorded })
    const error = problem ?? staysDown(facts)
    if (result.plan)
      return {
        ...result,
        error,
        plan: [...result.plan, ...(recorded ? [] : ['record that the signer manages it'])],
      }
    if (result.error) return result
    try {
      await record()
      await rememberMachine(run, node, facts)
      const sans = result.certificate && { sans: [...result.certificate.sans] }
      await run.folder.memory.update(name, { ...sans, awaitingRestart: undefined })
      if (this.newcomers.has(name)) visit.warnings.push(...(await syncCaFiles(run, node, facts.ca, this.keyPem)))
      return { ...result, error }
    } catch (thrown) {
      return { ...result, error: asCertletError(thrown) }
    }
  }
}
