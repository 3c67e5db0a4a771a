import type { Change, Commitment } from '../../../core/node/change.js'
import { awaitHandshake } from '../../../core/node/pair-change.js'
import { Probe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import { nodeTemplate, type ScriptName } from '../../../core/node/script.js'
import type { Watched } from '../../../core/node/unit-watch.js'
import { CertletError } from '../../../lib/errors.js'
import { inspectProxy, type ProxyFacts, type Unproven } from './facts.js'
import { LAYOUT } from './files.js'
import { readTheLog, watchedOf } from './proof.js'

/**
 * Ends a change that an earlier run left unproven: it is kept if its units hold, and otherwise undone.
 * No other change may begin before that, as it would replace the only backup.
 */
export class ProxyRecovery implements Change<void> {
  readonly plan = ['prove the change that an interrupted run left, or else undo it']
  readonly mark = 'proxy-recovery'
  readonly watched: Watched
  restarted: string[] = []
  #notBack: string | undefined

  constructor(
    private readonly node: RemoteNode,
    private readonly facts: ProxyFacts,
    private readonly unproven: Unproven,
  ) {
    this.watched = watchedOf(node, unproven.units, unproven.serving)
  }

  async commit(): Promise<Commitment> {
    await this.#run('resume_proxy')
    return { state: 'live' }
  }

  async prove(): Promise<void> {
    if (this.unproven.reverting) throw leftBehind('could not be undone')
    const now = await inspectProxy(this.node)
    const lost = this.unproven.units.find((unit) => !pidOf(now, unit) || pidOf(now, unit) !== pidOf(this.facts, unit))
    if (lost) throw leftBehind(`keeps ${lost} from running`)
    if (this.unproven.units.includes('kubelet') && this.unproven.serving && !now.listener)
      throw leftBehind('keeps the kubelet from serving')
  }

  async undo(): Promise<void> {
    this.#notBack = (await this.#run('undo_proxy')).text('not-back')
  }

  async proveUndone(): Promise<void> {
    const now = await inspectProxy(this.node)
    const { units, serving } = this.unproven
    this.restarted = units.filter((unit) => pidOf(now, unit) !== pidOf(this.facts, unit))
    const down = units.find((unit) => unit === this.#notBack || !pidOf(now, unit))
    if (down) throw new CertletError('not-proven', `${down} is not back`, readTheLog(down))
    if (serving) await awaitHandshake(new Probe(this.node, now), this.node.options.timeoutMs)
  }

  async conclude(): Promise<void> {
    await this.#run('conclude_proxy')
  }

  #run(script: ScriptName): Promise<Reply> {
    const { node, facts, unproven } = this
    const parameters = {
      ...LAYOUT,
      // The rest is in the node's record of the change.
      from_record: true,
      own_folders: facts.ownFolders.join(' '),
      had_store: facts.hasStore,
      restart_command: node.settings.restartCommand,
      readme: nodeTemplate('README'),
    }
    return node.runAgainIfDropped(script, parameters, 3 + unproven.units.length)
  }
}

const pidOf = ({ units }: ProxyFacts, name: string): number | undefined => units.find(({ unit }) => unit === name)?.pid

const leftBehind = (what: string): CertletError =>
  new CertletError(
    'not-proven',
    `the proxy change that an earlier run left ${what}`,
    'Check the settings, then run this again.',
  )
