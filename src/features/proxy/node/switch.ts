import type { Change, Commitment } from '../../../core/node/change.js'
import { commitDetached } from '../../../core/node/detached-commit.js'
import { restartTrouble } from '../../../core/node/pair-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { badReply, lastLine, type Reply } from '../../../core/node/reply.js'
import { nodeTemplate, type Parameters, type ScriptName } from '../../../core/node/script.js'
import type { Watched } from '../../../core/node/unit-watch.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { type DesiredProxy, type ProxyDiff, sealedIfSecret, settingOf } from './diff.js'
import { inspectProxy, type ProxyFacts, type UnitFacts } from './facts.js'
import { caText, dropInText, envText, LAYOUT } from './files.js'
import { ProxyProof, readTheLog, watchedOf } from './proof.js'

interface Work {
  gap: ProxyDiff
  restarts: readonly UnitFacts[]
  reload: boolean
  force: boolean
}

/** Gives a node's units a proxy, or takes certlet's away. */
export class ProxySwitch implements Change<void> {
  readonly plan: string[]
  // A resumed run compares the node with the wish anyway, so the mark need say nothing of the setting.
  readonly mark: string
  readonly watched: Watched
  readonly #proof: ProxyProof
  readonly #parameters: Parameters
  readonly #texts: Parameters
  readonly #steps: number

  constructor(
    private readonly node: RemoteNode,
    facts: ProxyFacts,
    wish: DesiredProxy | undefined,
    private readonly work: Work,
  ) {
    const { gap, restarts, reload } = work
    const { writes, removals } = gap
    this.mark = wish ? 'proxy' : 'no-proxy'
    this.plan = [
      ...(facts.leftovers ? ["remove an interrupted run's backups"] : []),
      ...writes.map((path) => `write ${path}`),
      ...removals.map((path) => `remove ${path}`),
      ...(reload ? ['have systemd read its units anew'] : []),
      ...restarts.map(({ unit }) => `restart ${unit}, and prove that it runs ${wish ? 'with' : 'without'} the setting`),
    ]
    this.watched = watchedOf(
      node,
      restarts.map(({ unit }) => unit),
      facts.listener !== undefined,
    )
    this.#proof = new ProxyProof(node, facts, wish)
    // The lock, the first questions to the runtimes, and each way a reload and every restart.
    this.#steps = 2 + 2 * (1 + restarts.length)
    this.#texts = {
      env_text: wish ? sealedIfSecret(wish, envText(settingOf(wish))) : '',
      ca_text: wish?.ca ? caText(wish.ca) : '',
      drop_in_text: dropInText(),
    }
    this.#parameters = {
      ...LAYOUT,
      writes: writes.join(' '),
      removals: removals.join(' '),
      additions: writes.filter((path) => facts.files.get(path)?.owner === 'nobody').join(' '),
      own_folders: facts.ownFolders.join(' '),
      restarts: restarts.map(({ unit, pid }) => `${unit}:${pid}`).join(' '),
      expected_headings: facts.headings,
      from_record: false,
      reload,
      removing: !wish,
      serving: facts.listener !== undefined,
      had_store: facts.hasStore,
      restart_command: node.settings.restartCommand,
      readme: nodeTemplate('README'),
    }
  }

  get restarted(): string[] {
    return this.#proof.restarted
  }

  async commit(settleSeconds = 0): Promise<Commitment> {
    if (this.work.restarts.length > 0) await this.#proof.lookFirst(this.work.force)
    const watch = { settle_seconds: settleSeconds, watched_units: this.watched.units.join(' ') }
    return commitDetached(this.node, {
      send: () => this.node.run('switch_proxy', { ...this.#parameters, ...this.#texts, ...watch }, this.#steps),
      read: (reply) => this.#commitment(reply),
      find: async () =>
        (await this.#proof.shortfall(await inspectProxy(this.node, this.#steps))) ? undefined : this.#done,
      stuck: 'proxy-stuck',
      disturbs: true,
    })
  }

  prove(): Promise<void> {
    return this.#proof.prove()
  }

  async undo(): Promise<void> {
    this.#proof.noteReply(await this.#runAgainIfDropped('undo_proxy'))
  }

  proveUndone(): Promise<void> {
    return this.#proof.proveUndone(this.work.restarts)
  }

  async conclude(): Promise<void> {
    await this.#runAgainIfDropped('conclude_proxy').catch((cause: unknown) => {
      const message = `the change is proven, but the backup of the earlier setting is left: ${messageOf(cause)}`
      throw new CertletError('backup-left', message, 'Run this again, which removes it.', { cause })
    })
  }

  #runAgainIfDropped(script: ScriptName): Promise<Reply> {
    return this.node.runAgainIfDropped(script, this.#parameters, this.#steps)
  }

  get #done(): Commitment {
    return { state: this.work.restarts.length > 0 ? 'live' : 'staged' }
  }

  #commitment(reply: Reply): Commitment {
    const result = reply.text('result') ?? ''
    if (result === 'restarted' || result === 'installed') return this.#done
    if (result !== 'reverted') throw badReply(`unknown result ${quoted(result)}`)
    this.#proof.noteReply(reply)
    return { state: 'reverted', cause: troubleIn(reply, this.node.options.timeoutMs) }
  }
}

function troubleIn(reply: Reply, timeoutMs: number): CertletError {
  const unit = printable(lastLine(reply.text('unit') ?? ''))
  const trouble = reply.text('trouble')
  const said = reply.text('restart-log') ? `: ${printable(lastLine(reply.text('restart-log') ?? ''))}` : ''
  if (trouble === 'reload-failed')
    return new CertletError('reload-failed', `systemctl daemon-reload failed${said}`, 'Run it on the node to see why.')
  if (trouble === 'setting-ignored') {
    const hint = `See what else sets its variables: systemctl cat ${unit}. A restartCommand must go through systemd.`
    return new CertletError('proxy-ignored', `${unit} came back without the change to its variables`, hint)
  }
  if (unit === 'kubelet' && trouble !== 'unit-not-back') return restartTrouble(reply, timeoutMs)
  const cause =
    trouble === 'restart-failed' ? `did not restart${said}` : `was not back within ${formatDuration(timeoutMs)}`
  return new CertletError('unit-not-back', `${unit} ${cause}`, readTheLog(unit))
}
