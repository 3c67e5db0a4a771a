import type { Context } from '../../core/context/context.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { RestartOptions } from '../../core/node/restart-options.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import { codeOf, messageOf } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { finishInterrupted, recordServedCertificate } from './after-restart.js'
import { type ProxyConfig, readProxyConfig } from './config.js'
import { CredentialsGuard } from './credentials-guard.js'
import { type DesiredProxies, NO_PROXIES, planProxies, readCredentials } from './desired.js'
import { checkProxy, type Upstream } from './node/check.js'
import { inspectProxy, type ProxyFacts } from './node/facts.js'
import type { DesiredProxy } from './node/files.js'
import { type ProxyPlan, planProxyChange } from './node/plan.js'
import { recordSettingsDigest, refuseOlderSettings } from './settings-digest.js'

export interface InstallOptions extends RestartOptions {
  /** The registry that each node must reach through the proxy. */
  upstream: Upstream
}

interface NodePlan extends ProxyPlan {
  facts: ProxyFacts
  desired: DesiredProxy | undefined
}

/** Gives nodes the folder's proxy settings, or removes them. */
export class ProxyInstaller {
  #proxies: DesiredProxies = NO_PROXIES
  readonly #guard = new CredentialsGuard()

  private constructor(
    private readonly context: Context,
    private readonly options: RestartOptions & { upstream?: Upstream },
    readonly config?: ProxyConfig,
    private readonly credentials?: Credentials,
  ) {}

  /** Changes no node. */
  static async open(context: Context, options: InstallOptions): Promise<ProxyInstaller> {
    const config = readProxyConfig(context.folder)
    const credentials = await readCredentials(context, { kube: context.kube, prompter: context.prompter })
    const installer = new ProxyInstaller(context, options, config, credentials)
    await installer.refreshNoProxy()
    for (const warning of installer.#proxies.warnings) context.progress.warn(warning)
    return installer
  }

  /** For a node that leaves the folder: removes certlet's files, whatever the settings are. */
  static forRemoval(context: Context, force: boolean): ProxyInstaller {
    return new ProxyInstaller(context, { force, restart: true })
  }

  /** Works out NO_PROXY from the nodes that are in the folder now. */
  async refreshNoProxy(): Promise<void> {
    this.#proxies = await planProxies(this.context, this.config, this.credentials, { remember: !this.context.dryRun })
  }

  async install(node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    const plan = await this.planAndCheck(node, task)
    if (!plan.change || this.context.dryRun) return this.execute(node, task, plan)
    await task.waitForSlot()
    return this.execute(node, task, await this.planAgain(node, task, plan))
  }

  /** After a wait, the facts may be stale. A plan that only resumed has not checked the proxy yet. */
  planAgain(node: RemoteNode, task: NodeTask, earlier: NodePlan): Promise<NodePlan> {
    return earlier.resumes ? this.planAndCheck(node, task) : this.plan(node, task)
  }

  async plan(node: RemoteNode, task: NodeTask): Promise<NodePlan> {
    task.step('inspecting')
    const facts = await inspectProxy(node)
    const desired = this.#proxies.of(node.spec, facts.network)
    const plan = await planProxyChange(node, facts, desired, this.options)
    // Only forRemoval has no upstream, and a node that leaves loses whichever settings it has.
    const { force, upstream } = this.options
    if (plan.change && !plan.resumes && upstream && !force)
      refuseOlderSettings(this.context.folder.state.get(node.spec.name), facts, this.config)
    return { facts, desired, ...plan }
  }

  /** Changes nothing. Throws if a guard refuses, or if the proxy would not serve the node. */
  async planAndCheck(node: RemoteNode, task: NodeTask): Promise<NodePlan> {
    const plan = await this.plan(node, task)
    const { desired, change } = plan
    const { upstream, force } = this.options
    if (!desired || !upstream || plan.resumes) return plan
    task.step('checking the proxy')
    const [https, http] = [desired.https, desired.http].map((proxy) => proxy && { url: proxy.url })
    const checks = {
      withCredentials: () => checkProxy(node, desired, upstream),
      // Any answer to an anonymous request shows that the proxy is reachable.
      anonymously: () =>
        checkProxy(node, { ...desired, https, http }, upstream).catch(
          (error) => proxyAnswered(error) || Promise.reject(error),
        ),
    }
    await this.#guard.check(checks, change !== undefined).catch((error: unknown) => {
      // Errors are ignored only here, so that the guard never counts a failed check as passed.
      const ignored = codeOf(error) === 'proxy-unchecked' ? force || !change : force && proxyAnswered(error)
      if (!ignored) throw error
      task.warnings.push(messageOf(error))
    })
    return plan
  }

  async execute(node: RemoteNode, task: NodeTask, plan: NodePlan): Promise<NodeResult> {
    task.warnings.push(...plan.warnings)
    const result = await this.#execute(node, task, plan)
    const kubeletDown = plan.desired && this.options.restart && !plan.resumes ? plan.facts.kubeletDown : undefined
    return { ...result, error: result.error ?? task.cutShort ?? kubeletDown }
  }

  async #execute(node: RemoteNode, task: NodeTask, plan: NodePlan): Promise<NodeResult> {
    const { facts, desired, change, resumes, restarts } = plan
    const { folder, dryRun } = this.context
    const { name } = node.spec
    const detail = desired ? 'it has these settings already' : "it has none of certlet's proxy files"
    const skipped: NodeResult = { name, outcome: 'skipped', detail }
    if (dryRun) return change ? { name, outcome: 'not-started', plan: [...change.plan] } : { ...skipped, plan: [] }
    if (!change) {
      const result = task.interrupted ? await finishInterrupted(this.context, node, task) : skipped
      await this.#record(node, facts)
      return result
    }
    // Recorded first, so that doctor checks this node even if the run is killed. A resumed change may be another
    // checkout's, and its settings must not count as seen by this one.
    if (!resumes)
      await folder.state.update(name, { hasProxy: true, proxySettings: facts.settingsDigest }, { anew: true })
    const applied = await task.apply(change)
    const isDone = !('error' in applied) && !task.cutShort
    if (resumes && isDone) return this.install(node, task)
    try {
      if (isDone) await this.#record(node, facts)
      if (restarts.length > 0) await recordServedCertificate(this.context, node)
    } catch (error) {
      task.warnings.push(`its state was not recorded: ${messageOf(error)}`)
    }
    if (applied.state === 'proven') return { name, outcome: 'changed', restarted: restarts }
    if (applied.state === 'staged')
      return { name, outcome: 'installed', detail: this.options.restart ? NO_RESTART_NEEDED : NOT_RESTARTED }
    const outcome = applied.state === 'undone' ? 'undone' : 'failed'
    return { name, outcome, error: applied.error, restarted: change.restarted }
  }

  /** Records on the node and in the folder that the node has these settings. */
  async #record(node: RemoteNode, facts: ProxyFacts): Promise<void> {
    const { config } = this
    const digest = await recordSettingsDigest(node, facts, config)
    await this.context.folder.state.update(node.spec.name, {
      hasProxy: config && true,
      proxySettings: config && digest,
    })
  }
}

const proxyAnswered = (error: unknown): boolean => ['proxy-refused', 'proxy-upstream'].includes(codeOf(error) ?? '')

const NO_RESTART_NEEDED = 'nothing had to restart; each unit reads the files when it starts'
const NOT_RESTARTED = 'not restarted; each unit reads the files at its next start'
