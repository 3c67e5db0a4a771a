import type { Change, Commitment } from '../../../core/node/change.js'
import type { Facts } from '../../../core/node/facts.js'
import { halfDoneUpgrade } from '../../../core/node/guards.js'
import { type RemoteNode, wasDropped } from '../../../core/node/remote-node.js'
import { lastLine, type Reply } from '../../../core/node/reply.js'
import { nodeTemplate } from '../../../core/node/script.js'
import type { Watched } from '../../../core/node/unit-watch.js'
import { formatDuration, MINUTE, SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, codeOf } from '../../../lib/errors.js'
import { toPem } from '../../../lib/x509/certificate.js'
import type { DesiredFiles } from './desired-files.js'
import {
  type ApiServer,
  connectionParameters,
  inspectApiServer,
  proveApiServer,
  READ_LOGS,
  stepsFor,
} from './inspect.js'
import { hostAndPort, MANIFEST, MANIFEST_BACKUP } from './manifest.js'

export interface RestartOptions {
  /** The longest wait for the new API server. */
  timeoutMs: number
  /** For how long it must then keep its process. */
  settleMs?: number
  /** The Node whose kubelet it must reach. Without one, being ready is proof enough. */
  proofNode: string | undefined
  /** The change stays if the API server was down before and still is. */
  repairing: boolean
}

/** After the old process's grace period, how long the kubelet has to start the new one before it is restarted. */
const KUBELET_PATIENCE_SECONDS = 20
const ADOPTION_MS = MINUTE
/** The script stops with these before it touches the manifest. */
const REFUSALS = ['busy', 'manifest-changed', 'newer-format', 'cannot-write']

export async function dropBackups(node: RemoteNode): Promise<void> {
  await node.runAgainIfDropped('conclude_api_server', {}, 2)
}

function stuck(trouble: CertletError | undefined): CertletError {
  const cause = `the earlier manifest could not be put back, and is kept as ${MANIFEST_BACKUP}`
  const hint = 'Repair the disk, then run this again: it puts that manifest back first.'
  return new CertletError('api-server-stuck', trouble ? `${trouble.message}; ${cause}` : cause, hint)
}

/** Gives a control plane's API server another manifest and bundle, and so restarts it. */
export class ApiServerChange implements Change<void> {
  readonly plan = [`edit ${MANIFEST}`, 'wait for the new API server']
  readonly mark = 'api-server'
  /** From its first missed readiness check to the new one's first good one. Unknown after a dropped connection. */
  awayMs: number | undefined
  kubeletRestarted = false

  constructor(
    private readonly node: RemoteNode,
    private readonly facts: Facts,
    private readonly before: ApiServer,
    private readonly wish: DesiredFiles,
    private readonly restart: RestartOptions,
  ) {}

  get watched(): Watched {
    return { node: this.node, units: ['kube-apiserver', ...(this.kubeletRestarted ? ['kubelet'] : [])] }
  }

  async commit(): Promise<Commitment> {
    let reply: Reply
    try {
      reply = await this.#switch(this.before, this.wish)
    } catch (error) {
      if (REFUSALS.includes(codeOf(error) ?? '')) throw error
      const cause = asCertletError(error)
      const found = wasDropped(error) ? await this.#findOut(cause).catch(() => undefined) : undefined
      return found ?? { state: 'unknown', cause }
    }
    const result = reply.text('result')
    if (result === 'restarted') return { state: 'live' }
    if (result === 'stuck')
      return { state: 'unknown', cause: stuck(this.wish.isBackup ? undefined : this.#trouble(reply)) }
    return result === 'kept' ? { state: 'staged' } : { state: 'reverted', cause: this.#trouble(reply) }
  }

  prove(): Promise<void> {
    return proveApiServer(this.node, this.wish.manifest, this.restart.proofNode)
  }

  async undo(): Promise<void> {
    // A backup is what going back leads to, and there is nothing behind it.
    if (this.wish.isBackup) return
    const reply = await this.#switch(this.wish, { ...this.before, isBackup: true })
    if (reply.text('result') === 'stuck') throw stuck(undefined)
  }

  conclude(): Promise<void> {
    return dropBackups(this.node)
  }

  async proveUndone(): Promise<void> {
    const { manifest } = this.before
    const now = await inspectApiServer(this.node, this.node.options.timeoutMs)
    const back = now?.manifest.text === manifest.text && now.running?.caFile === manifest.caFile
    if (!back) throw new CertletError('api-server-down', 'the earlier API server does not run', READ_LOGS)
    await proveApiServer(this.node, manifest, undefined)
  }

  /** The script may wait for the kubelet, then for the new API server, then for the old one. */
  get #longestMs(): number {
    return ADOPTION_MS + 2 * (this.restart.timeoutMs + this.node.options.timeoutMs)
  }

  async #switch(from: DesiredFiles, to: DesiredFiles): Promise<Reply> {
    const { node, facts } = this
    const mayRestartKubelet = !facts.installed.broken && !facts.kubelet.startProblem && !halfDoneUpgrade(facts)
    const parameters = {
      ...connectionParameters(to.manifest),
      readme: nodeTemplate('README'),
      expected: from.manifest.text,
      wanted: to.manifest.text,
      wanted_flag: to.manifest.caFile,
      replaced_flag: to.replacedFlag,
      bundle: toPem(to.bundle) === toPem(from.bundle) ? '' : toPem(to.bundle),
      kubelet_address: hostAndPort(facts.listener ?? '127.0.0.1', node.settings.kubeletPort),
      restart_command: mayRestartKubelet ? node.settings.restartCommand : '',
      patience: from.manifest.graceSeconds + KUBELET_PATIENCE_SECONDS,
      api_timeout: Math.ceil(this.restart.timeoutMs / SECOND),
      lease_seconds: Math.ceil((this.#longestMs + node.options.leaseMs) / SECOND),
      repairing: this.restart.repairing,
    }
    const script = to.isBackup ? 'restore_api_server' : 'switch_api_server'
    const reply = await node.run(script, parameters, stepsFor(node, this.#longestMs))
    const away = reply.text('away') ?? ''
    if (/^\d{1,6}$/.test(away)) this.awayMs = Number(away) * SECOND
    this.kubeletRestarted ||= reply.has('kubelet-restarted')
    return reply
  }

  /** The script goes on without its connection, so its end is waited for. */
  async #findOut(cause: CertletError): Promise<Commitment> {
    await this.node.reconnect()
    const now = await inspectApiServer(this.node, this.#longestMs)
    return now?.manifest.text === this.wish.manifest.text ? { state: 'live' } : { state: 'reverted', cause }
  }

  #trouble(reply: Reply): CertletError {
    const within = `within ${formatDuration(this.restart.timeoutMs)}`
    const trouble = reply.text('trouble')
    if (trouble === 'not-replaced') {
      const hint = "Read the kubelet's log on that node, or allow more time with --api-server-timeout."
      return new CertletError('api-server-not-replaced', `the kubelet started no new API server ${within}`, hint)
    }
    // Each line of a container's log begins with a time, a stream and a tag.
    const said = lastLine((reply.text('last-words') ?? '').replace(/^\S+ std\w+ \w /gm, ''))
    const what = trouble === 'crashing' ? 'keeps exiting' : `was not ready ${within}`
    return new CertletError('api-server-failed', `the new API server ${what}${said && `: ${said}`}`, READ_LOGS)
  }
}
