import type { Context } from '../../core/context/context.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { RestartOptions } from '../../core/node/restart-options.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import { codeOf, messageOf } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { complete, noteServed } from './after-restart.js'
import { type ProxyConfig, readProxyConfig } from './config.js'
import { CredentialsGuard } from './credentials-guard.js'
import { NO_WISHES, planWishes, type Wishes } from './desired.js'
import { type ProxyPlan, planProxyChange } from './node/change.js'
import { checkProxy, type Upstream } from './node/check.js'
import type { DesiredProxy } from './node/diff.js'
import { inspectProxy, type ProxyFacts } from './node/facts.js'
import { credentialsOfRun } from './run-credentials.js'
import { noteSettings, refuseOlderSettings } from './settings-digest.js'

export type { Upstream }

export interface SetupOptions extends RestartOptions {
  /** What the check asks the proxy for. */
  upstream: Upstream
}

interface Plan extends ProxyPlan {
  facts: ProxyFacts
  wish: DesiredProxy | undefined
}

/** The one path by which a node gets the folder's proxy settings, or loses them. */
export class ProxyInstaller {
  wishes: Wishes = NO_WISHES
  readonly #firstCheck = new CredentialsGuard()

  private constructor(
    private readonly context: Context,
    private readonly options: RestartOptions & { upstream?: Upstream },
    readonly wanted?: ProxyConfig,
    private readonly credentials?: Credentials,
  ) {}

  /** Changes no node. */
  static async open(context: Context, options: SetupOptions): Promise<ProxyInstaller> {
    const { kube, prompter, progress } = context
    const wanted = readProxyConfig(context.folder)
    const setup = new ProxyInstaller(context, options, wanted, await credentialsOfRun(context, { kube, prompter }))
    await setup.catchUp()
    for (const warning of setup.wishes.warnings) progress.warn(warning)
    return setup
  }

  /** Takes certlet's files away, whatever the folder says. */
  static removal(context: Context, force: boolean): ProxyInstaller {
    return new ProxyInstaller(context, { force, restart: true })
  }

  /** Works NO_PROXY out from the nodes that are recorded now. */
  async catchUp(): Promise<void> {
    this.wishes = await planWishes(this.context, this.wanted, this.credentials, !this.context.dryRun)
  }

  async serve(node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    const plan = await this.check(node, task)
    if (!plan.change || this.context.dryRun) return this.carryOut(node, task, plan)
    await task.takeTurn()
    // What a waiting node said would be old by its turn.
    return this.carryOut(node, task, await this.planAgain(node, task, plan))
  }

  /** The proxy was not asked for a plan that only recovers, and the node may have recovered by itself since. */
  planAgain(node: RemoteNode, task: NodeTask, checked: Plan): Promise<Plan> {
    return checked.recovers ? this.check(node, task) : this.plan(node, task)
  }

  async plan(node: RemoteNode, task: NodeTask): Promise<Plan> {
    task.step('looking')
    const facts = await inspectProxy(node)
    const wish = this.wishes.of(node.spec, facts.own)
    const plan = await planProxyChange(node, facts, wish, this.options)
    // A removal, which has no upstream, is for a node that leaves, whatever it has.
    const { force, upstream } = this.options
    if (plan.change && !plan.recovers && upstream && !force) refuseOlderSettings(this.context, node, facts, this.wanted)
    return { facts, wish, ...plan }
  }

  /** Changes nothing. Throws for a guard, and if the proxy would not serve the node. */
  async check(node: RemoteNode, task: NodeTask): Promise<Plan> {
    const plan = await this.plan(node, task)
    const { facts, wish, change } = plan
    const { upstream } = this.options
    if (!wish || !upstream || plan.recovers) return plan
    task.step('asking the proxy')
    const { https, http } = wish
    const anonymous = { ...wish, https: https && { url: https.url }, http: http && { url: http.url } }
    const checks = {
      login: () => checkProxy(node, facts, wish, upstream),
      // Whatever a proxy says to a stranger, it has answered.
      knock: () =>
        checkProxy(node, facts, anonymous, upstream).catch((error) => isAnswer(error) || Promise.reject(error)),
    }
    const { force } = this.options
    await this.#firstCheck.check(checks, change !== undefined).catch((error: unknown) => {
      // Excused here, so that a check which failed or was never made does not count as passed.
      const excused = codeOf(error) === 'proxy-unchecked' ? force || !change : force && isAnswer(error)
      if (!excused) throw error
      task.warnings.push(messageOf(error))
    })
    return plan
  }

  async carryOut(node: RemoteNode, task: NodeTask, plan: Plan): Promise<NodeResult> {
    const result = await this.#carryOut(node, task, plan)
    const down = plan.wish && this.options.restart && !plan.recovers ? plan.facts.kubeletDown : undefined
    return { ...result, error: result.error ?? task.cutShort ?? down }
  }

  async #carryOut(
    node: RemoteNode,
    task: NodeTask,
    { facts, wish, change, recovers, restarts, warnings }: Plan,
  ): Promise<NodeResult> {
    const { name } = node.spec
    task.warnings.push(...warnings)
    const detail = wish ? 'it has these settings already' : "it has none of certlet's proxy files"
    if (this.context.dryRun) {
      return change
        ? { name, outcome: 'not-started', plan: [...change.plan] }
        : { name, outcome: 'skipped', detail, plan: [] }
    }
    if (!change) {
      const result: NodeResult = task.interrupted
        ? await complete(this.context, node, task)
        : { name, outcome: 'skipped', detail }
      await this.#remember(node, facts)
      return result
    }
    // Before the change, so that doctor knows where to look even if this run is killed.
    await this.context.folder.state.update(
      name,
      { hasProxy: true, proxySettings: facts.settingsDigest },
      { anew: true },
    )
    const applied = await task.apply(change)
    if (recovers && applied.state === 'proven' && !applied.cutShort) return this.serve(node, task)
    const result: NodeResult =
      applied.state === 'proven'
        ? { name, outcome: 'changed', restarted: restarts }
        : applied.state === 'staged'
          ? { name, outcome: 'installed', detail: this.options.restart ? NOTHING_RAN : NOT_RESTARTED }
          : {
              name,
              outcome: applied.state === 'undone' ? 'undone' : 'failed',
              error: applied.error,
              restarted: change.restarted,
            }
    try {
      if (!result.error && !task.cutShort) await this.#remember(node, facts)
      if (restarts.length > 0) await noteServed(this.context, node)
    } catch (error) {
      task.warnings.push(`the folder's memory of it is behind: ${messageOf(error)}`)
    }
    return result
  }

  /** Once the node is as wanted. */
  async #remember(node: RemoteNode, facts: ProxyFacts): Promise<void> {
    const { wanted } = this
    const digest = await noteSettings(node, facts, wanted)
    await this.context.folder.state.update(node.spec.name, {
      hasProxy: wanted && true,
      proxySettings: wanted && digest,
    })
  }
}

const isAnswer = (error: unknown): boolean => ['proxy-refused', 'proxy-upstream'].includes(codeOf(error) ?? '')

const NOTHING_RAN = 'nothing had to restart; each unit reads the files when it starts'
const NOT_RESTARTED = 'not restarted; each unit reads the files at its next start'
