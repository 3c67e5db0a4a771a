import type { Context } from '../../core/context/context.js'
import { handshakeIfListening, KubeletProbe, servesChain } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { RestartOptions } from '../../core/node/restart-options.js'
import { INTERRUPTED } from '../../core/rollout/interrupted.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import { codeOf, messageOf } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { CredentialsGuard } from './credentials-guard.js'
import { type FleetProxy, planFleetProxy, readCredentials } from './desired.js'
import { checkProxy, type Upstream } from './node/check.js'
import { inspectProxy } from './node/facts.js'
import { UNITS } from './node/files.js'
import { type ProxyPlan, planProxyChange } from './node/plan.js'
import { recordSettingsDigest, refuseOlderSettings } from './settings-digest.js'

export interface InstallOptions extends RestartOptions {
  /** The registry that each node must reach through the proxy. Absent for a node that leaves the folder. */
  upstream?: Upstream
}

/** Gives nodes the folder's proxy settings. With none set, it removes certlet's files. */
export class ProxyInstaller {
  readonly #guard = new CredentialsGuard()
  #credentials: Credentials | undefined
  #fleet: FleetProxy | undefined

  private constructor(
    private readonly context: Context,
    private readonly options: InstallOptions,
  ) {}

  static async open(context: Context, options: InstallOptions): Promise<ProxyInstaller> {
    const installer = new ProxyInstaller(context, options)
    await installer.load()
    return installer
  }

  /** For a node that leaves the folder: removes certlet's files, whatever the settings are. */
  static forRemoval(context: Context, force: boolean): ProxyInstaller {
    return new ProxyInstaller(context, { force, restart: true })
  }

  /** Reads the settings, and works out NO_PROXY from the nodes that are in the folder now. Changes no node. */
  async load(): Promise<void> {
    const { context } = this
    this.#credentials ??= await readCredentials(context, { kube: context.kube, prompter: context.prompter })
    this.#fleet = await planFleetProxy(context, this.#credentials, { remember: !context.dryRun })
    for (const warning of this.#fleet?.noProxy.warnings ?? []) context.progress.warn(warning)
  }

  async install(node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    const plan = await this.planAndCheck(node, task)
    if (!plan.change || this.context.dryRun) return this.execute(node, task, plan)
    await task.waitForSlot()
    return this.execute(node, task, await this.planAgain(node, task, plan))
  }

  /** After a wait, the facts may be stale. A plan that only resumed has not checked the proxy yet. */
  planAgain(node: RemoteNode, task: NodeTask, earlier: ProxyPlan): Promise<ProxyPlan> {
    return earlier.resumes ? this.planAndCheck(node, task) : this.plan(node, task)
  }

  async plan(node: RemoteNode, task: NodeTask): Promise<ProxyPlan> {
    task.step('inspecting')
    const facts = await inspectProxy(node)
    const plan = await planProxyChange(node, facts, this.#fleet?.of(node.spec, facts), this.options)
    // A node that leaves the folder loses whichever settings it has.
    const { force, upstream } = this.options
    if (plan.change && !plan.resumes && upstream && !force)
      refuseOlderSettings(this.context.folder.state.get(node.spec.name), facts, this.#fleet?.digest)
    return plan
  }

  /** Changes nothing. Throws if a guard refuses, or if the proxy would not serve the node. */
  async planAndCheck(node: RemoteNode, task: NodeTask): Promise<ProxyPlan> {
    const plan = await this.plan(node, task)
    const { desired, change } = plan
    const { upstream, force } = this.options
    if (!desired || !upstream || plan.resumes) return plan
    task.step('checking the proxy')
    const check = (credentials?: Credentials) => checkProxy(node, { ...desired, credentials }, upstream)
    const checks = {
      withCredentials: () => check(desired.credentials),
      // Any answer to an anonymous request shows that the proxy is reachable.
      anonymously: () => check().catch((error) => proxyAnswered(error) || Promise.reject(error)),
    }
    await this.#guard.check(checks, change !== undefined).catch((error: unknown) => {
      // Errors are ignored only here, so that the guard never counts a failed check as passed.
      const ignored = codeOf(error) === 'proxy-unchecked' ? force || !change : force && proxyAnswered(error)
      if (!ignored) throw error
      task.warnings.push(messageOf(error))
    })
    return plan
  }

  async execute(node: RemoteNode, task: NodeTask, plan: ProxyPlan): Promise<NodeResult> {
    task.warnings.push(...plan.warnings)
    const result = await this.#execute(node, task, plan)
    const kubeletDown = plan.desired && this.options.restart && !plan.resumes ? plan.facts.kubeletDown : undefined
    return { ...result, error: result.error ?? task.cutShort ?? kubeletDown }
  }

  async #execute(node: RemoteNode, task: NodeTask, plan: ProxyPlan): Promise<NodeResult> {
    const { facts, desired, change, resumes, restarts } = plan
    const { folder, dryRun } = this.context
    const { name } = node.spec
    const detail = desired ? 'it has these settings already' : "it has none of certlet's proxy files"
    const skipped: NodeResult = { name, outcome: 'skipped', detail }
    if (dryRun) return change ? { name, outcome: 'not-started', plan: [...change.plan] } : { ...skipped, plan: [] }
    if (!change) {
      const result = task.interrupted ? await finishInterrupted(this.context, node, task) : skipped
      await this.#record(node, plan)
      return result
    }
    // Recorded first, so that doctor checks this node even if the run is killed. A resumed change may be another
    // checkout's, and its settings must not count as seen by this one.
    if (!resumes)
      await folder.state.update(name, { hasProxy: true, proxySettings: facts.settingsDigest }, { restamp: true })
    const applied = await task.apply(change)
    const isDone = !('error' in applied) && !task.cutShort
    if (resumes && isDone) return this.install(node, task)
    try {
      if (isDone) await this.#record(node, plan)
      if (restarts.length > 0) await recordServedCertificate(this.context, node)
    } catch (error) {
      task.warnings.push(`its state was not recorded: ${messageOf(error)}`)
    }
    if (applied.state === 'proven') return { name, outcome: 'changed', restarted: restarts }
    if (applied.state === 'staged')
      return { name, outcome: 'installed', detail: this.options.restart ? NO_RESTART_NEEDED : NOT_RESTARTED }
    const restarted = UNITS.filter((unit) => applied.report?.values.get('restarted')?.includes(`${unit}:`))
    const outcome = applied.state === 'undone' ? 'undone' : 'failed'
    return { name, outcome, error: applied.error, restarted }
  }

  /** Records on the node and in the folder that the node has these settings. */
  async #record(node: RemoteNode, { facts }: ProxyPlan): Promise<void> {
    const digest = this.#fleet?.digest
    await recordSettingsDigest(node, facts, digest)
    await this.context.folder.state.update(node.spec.name, { hasProxy: this.#fleet && true, proxySettings: digest })
  }
}

const proxyAnswered = (error: unknown): boolean => ['proxy-refused', 'proxy-upstream'].includes(codeOf(error) ?? '')

const NO_RESTART_NEEDED = 'nothing had to restart; each unit reads the files when it starts'
const NOT_RESTARTED = 'not restarted; each unit reads the files at its next start'

/** An interrupted run made the change, so only the proof and the wait for the node's pods are left. */
async function finishInterrupted(context: Context, node: RemoteNode, task: NodeTask): Promise<NodeResult> {
  const { name } = node.spec
  const facts = await node.inspect()
  if (!facts.listener) return { name, outcome: 'installed', detail: INTERRUPTED }
  await new KubeletProbe(node, facts).awaitHandshake()
  await task.watchAgain({ node, units: ['kubelet'] })
  await recordServedCertificate(context, node)
  return { name, outcome: 'changed', detail: INTERRUPTED }
}

/** After the restart, the kubelet also serves a certificate that was installed with --no-restart. */
async function recordServedCertificate({ folder, sans: planner }: Context, node: RemoteNode): Promise<void> {
  const { name } = node.spec
  const { awaitingRestart } = folder.state.get(name)
  if (awaitingRestart === undefined) return
  const facts = await node.inspect()
  const served = await handshakeIfListening(node, facts)
  if (served?.chain[0].serial !== awaitingRestart || !servesChain(served, facts.installed.chain)) return
  const sans = [...served.chain[0].sans]
  planner.owners.set(name, sans)
  await folder.state.update(name, { sans, awaitingRestart: undefined })
}
