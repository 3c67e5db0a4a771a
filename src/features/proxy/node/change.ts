// A change of the proxy as a transaction, and its proofs.
import type { Change, Failure, StuckFile } from '../../../core/node/apply-change.js'
import { awaitHandshake, KubeletProbe, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { lastLine } from '../../../core/node/reply.js'
import type { FileChange, Transaction, TransactionReport } from '../../../core/node/transaction.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import changeShell from './change.sh?raw'
import { secretIfNeeded } from './credentials.js'
import { findDrift, type ProxyDiff } from './diff.js'
import { inspectProxy, type ProxyFacts, type UnitFacts } from './facts.js'
import { backupOf, type DesiredProxy, ENV_FILE, FOLDER_MARKER, fileText, folderOf, LAYOUT } from './files.js'
import { readsPair } from './guards.js'
import { proxyShell } from './script.js'

const readTheLog = (unit: string): string => `Read its log on the node: journalctl -u ${unit}`

export const notProven = (unit: string, reason: string): CertletError =>
  new CertletError('not-proven', `${unit}: ${reason}`, unit === 'files' ? 'Run this again.' : readTheLog(unit))

export const pidOf = ({ units }: ProxyFacts, name: string): number => units.find(({ unit }) => unit === name)?.pid ?? 0

/** What a new change and one that an earlier run left unfinished have in common. */
export abstract class ProxyChange implements Change<void> {
  abstract readonly plan: readonly string[]
  abstract readonly mark: string
  abstract readonly transaction: Transaction
  /** The units that had a new process at the last proof. */
  restarted: string[] = []

  constructor(
    readonly node: RemoteNode,
    protected readonly before: ProxyFacts,
  ) {}

  abstract prove(): Promise<void>
  abstract proveReverted(report: TransactionReport): Promise<void>

  explain({ trouble, unit, output }: Failure): CertletError | undefined {
    const printed = output && `: ${printable(lastLine(output))}`
    if (trouble === 'reload-failed')
      return new CertletError(
        'reload-failed',
        `systemctl daemon-reload failed${printed}`,
        'Run it on the node to see why.',
      )
    if (trouble === 'setting-ignored') {
      const hint = `See what else sets its variables: systemctl cat ${unit}. A restartCommand must go through systemd.`
      return new CertletError('proxy-ignored', `${unit} came back without the change to its variables`, hint)
    }
    // The engine explains a failed restart of the kubelet.
    if (unit === 'kubelet' && trouble !== 'unit-not-back') return undefined
    const timeout = formatDuration(this.node.options.timeoutMs)
    const cause = trouble === 'restart-failed' ? `did not restart${printed}` : `was not back within ${timeout}`
    return new CertletError('unit-not-back', `${unit} ${cause}`, readTheLog(unit))
  }

  stuck({ path, stderr, cause }: StuckFile): CertletError {
    const message = `${cause.message}, and ${path} could not be put back${stderr && ` (${lastLine(stderr)})`}`
    return new CertletError('proxy-stuck', message, 'Repair the disk, then run this again.')
  }

  /** `serving` is whether the kubelet listened before the change. */
  protected commonTransaction(restarts: readonly string[], serving: boolean): Omit<Transaction, 'files'> {
    return {
      kind: 'proxy',
      shell: proxyShell(changeShell, ['restart']),
      parameters: { ...LAYOUT, own_folders: this.before.ownFolders.join(' '), log_filter: 'redact' },
      conflict: 'proxy-changed',
      reactivate: [['reactivate_proxy']],
      cleanUp: [['clean_up_proxy']],
      // A kubelet is watched by its socket. For one that does not listen yet, the proof compares PIDs.
      watch: restarts.filter((unit) => unit !== 'kubelet' || serving),
      // The first requests to the runtimes, then a reload and each restart, forward and back.
      timeouts: 1 + 2 * (1 + restarts.length),
    }
  }

  /** Reads the node, and throws if one of `units` is not running or did not come back from the revert. */
  protected async inspectRunning(units: readonly string[], reverted?: TransactionReport): Promise<ProxyFacts> {
    const now = await inspectProxy(this.node)
    this.restarted = now.units.filter(({ unit, pid }) => pid !== pidOf(this.before, unit)).map(({ unit }) => unit)
    const stopped = units.find((unit) => pidOf(now, unit) === 0)
    if (stopped) throw notProven(stopped, 'no longer runs')
    const notBack = reverted?.values.get('revert_unit')
    if (notBack) throw notProven(printable(notBack), 'is not back')
    return now
  }
}

interface Steps extends Pick<ProxyDiff, 'writes' | 'removals'> {
  restarts: readonly UnitFacts[]
  reload: boolean
  force: boolean
}

/** Gives a node's units a proxy, or removes certlet's. It is proven by the running processes and a fresh handshake. */
export class NewProxyChange extends ProxyChange {
  readonly plan: string[]
  // A resumed run compares the node with the settings anyway, so the mark need not identify them.
  readonly mark: string
  readonly transaction: Transaction
  readonly #probe: KubeletProbe
  readonly #running: string[]
  #servedBefore: ServedCertificate | undefined
  #atFirstProof: ProxyFacts | undefined

  constructor(
    node: RemoteNode,
    before: ProxyFacts,
    private readonly desired: DesiredProxy | undefined,
    private readonly steps: Steps,
  ) {
    super(node, before)
    const { writes, removals, reload } = steps
    const restarts = steps.restarts.map(({ unit }) => unit)
    const serving = before.listener !== undefined
    this.#probe = new KubeletProbe(node, before)
    this.#running = before.units.filter(({ pid }) => pid > 0).map(({ unit }) => unit)
    this.mark = desired ? 'proxy' : 'no-proxy'
    this.plan = [
      ...(before.hasLeftovers ? ["remove an interrupted run's backups"] : []),
      ...writes.map((path) => `write ${path}`),
      ...removals.map((path) => `remove ${path}`),
      ...(reload ? ['run systemctl daemon-reload'] : []),
      ...restarts.map((unit) => `restart ${unit}, and prove that it runs ${desired ? 'with' : 'without'} the setting`),
    ]
    this.transaction = {
      ...this.commonTransaction(restarts, serving),
      values: { restarts: steps.restarts.map(({ unit, pid }) => `${unit}:${pid}`).join(' '), serving, reload },
      expect: [
        ['expect_unchanged', before.headings],
        ['prepare_proxy', ...writes],
      ],
      files: [
        ...(desired ? writes.map((path) => this.#write(path, desired)) : []),
        ...removals.map((path) => ({ remove: path, backup: backupOf(path) })),
      ],
      activate: [['activate_proxy', desired ? 'with' : 'without']],
      worksOnFullDisk: writes.length === 0,
    }
  }

  #write(path: string, desired: DesiredProxy): FileChange {
    const text = fileText(path, desired) + (this.before.ownFolders.includes(folderOf(path)) ? `${FOLDER_MARKER}\n` : '')
    const file = { write: path, backup: backupOf(path) }
    if (path === ENV_FILE) return { ...file, content: secretIfNeeded(desired, text), mode: 0o600 }
    return { ...file, content: text, mode: 0o644 }
  }

  /** Refuses if no handshake works now, because then none could prove the change. */
  async beforeApply(): Promise<void> {
    if (this.steps.restarts.length === 0 || !this.before.listener) return
    try {
      this.#servedBefore = await this.#probe.handshake()
    } catch (error) {
      // A kubelet that still waits for its first certificate cannot complete a handshake.
      if (!this.steps.force && !this.before.kubelet.serverTlsBootstrap) throw error
    }
  }

  async prove(): Promise<void> {
    const now = await this.inspectRunning(this.#running)
    const first = this.#atFirstProof ?? now
    this.#atFirstProof = first
    const [drift] = await findDrift(this.node, { ...now, hasLeftovers: false }, this.desired)
    if (drift) throw notProven(drift.unit, drift.reason)
    const restarted = this.#running.find((unit) => pidOf(now, unit) !== pidOf(first, unit))
    if (restarted) throw notProven(restarted, 'restarted while the node settled')
    await this.#proveServing()
  }

  async proveReverted(report: TransactionReport): Promise<void> {
    const now = await this.inspectRunning(this.#running, report)
    for (const [path, { text }] of this.before.files) {
      if (now.files.get(path)?.text !== text) throw notProven('files', `${path} is not as it was`)
    }
    for (const { unit, pid, managed, dropInLoaded, matchesEnvFile, fromCertlet } of now.units) {
      if (!this.steps.restarts.some((was) => was.unit === unit && was.pid !== pid)) continue
      // The earlier process may have been older than its files, so the new one is compared with the restored files.
      if (managed && dropInLoaded ? !matchesEnvFile : fromCertlet) throw notProven(unit, 'lacks its earlier setting')
    }
    await this.#proveServing()
  }

  async #proveServing(): Promise<void> {
    if (!this.#servedBefore) return
    const served = await awaitHandshake(this.#probe, this.node.options.timeoutMs)
    // A certificate that the kubelet requests itself, or keeps elsewhere, may be a new one.
    if (!readsPair(this.before, this.node.settings)) return
    if (servesChain(served, this.#servedBefore.chain) || servesChain(served, this.before.installed.chain)) return
    const subject = quoted(served.chain[0].subject)
    throw notProven('kubelet', `serves ${subject}, which is neither its earlier certificate nor kubelet.crt`)
  }
}
