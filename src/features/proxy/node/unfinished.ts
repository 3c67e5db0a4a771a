import { awaitHandshake, KubeletProbe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { type Transaction, type TransactionReport, unrecorded } from '../../../core/node/transaction.js'
import { CertletError } from '../../../lib/errors.js'
import { ProxyChange, pidOf } from './change.js'
import { inspectProxy, type ProxyFacts } from './facts.js'
import { backupOf, PATHS, UNITS } from './files.js'

/** Resumes the transaction that an earlier run left open. Its settings are unknown, so it is proven by its units alone. */
export class UnfinishedProxyChange extends ProxyChange {
  readonly plan = ['prove the change that an interrupted run left, or else undo it']
  readonly mark = 'proxy-recovery'
  readonly transaction: Transaction
  readonly #units: string[]
  readonly #serving: boolean

  constructor(node: RemoteNode, before: ProxyFacts) {
    super(node, before)
    const { unfinished, legacyRecord } = before
    const open = unfinished
      ? { resumes: unfinished, files: [], values: Object.fromEntries(unfinished.values) }
      : fromLegacyRecord(legacyRecord)
    this.#units = UNITS.filter((unit) => open.values.restarts?.includes(`${unit}:`))
    this.#serving = Boolean(open.values.serving)
    this.transaction = {
      ...this.commonTransaction(this.#units, this.#serving),
      ...open,
      beforeRevert: [['prepare_late_revert']],
    }
  }

  async prove(): Promise<void> {
    const now = await inspectProxy(this.node)
    const lost = this.#units.find((unit) => !pidOf(now, unit) || pidOf(now, unit) !== pidOf(this.before, unit))
    const stoppedServing = this.#units.includes('kubelet') && this.#serving && !now.listener
    if (!lost && !stoppedServing) return
    const message = `the proxy change that an earlier run left keeps ${lost ? `${lost} from running` : 'the kubelet from serving'}`
    throw new CertletError('not-proven', message, 'Check the settings, then run this again.')
  }

  async proveReverted(report: TransactionReport): Promise<void> {
    const now = await this.inspectRunning(this.#units, report)
    if (this.#serving) await awaitHandshake(new KubeletProbe(this.node, now), this.node.options.timeoutMs)
  }
}

/**
 * Reads /etc/certlet/.proxy.certlet-unproven, which earlier versions kept. Its lines are: the format, the units as
 * UNIT:PID, whether the kubelet served, whether systemd reloads, the written, removed and created paths, and perhaps
 * "reverting".
 */
function fromLegacyRecord(text: string) {
  const [, restarts = '', serving = '', reload = '', ...rest] = text.split('\n')
  const pathsIn = (line = ''): string[] => PATHS.filter((path) => line.split(' ').includes(path))
  return {
    resumes: unrecorded(rest.includes('reverting') ? 'reverting' : 'applied', { created: pathsIn(rest[2]) }),
    files: [
      ...pathsIn(rest[0]).map((path) => ({ write: path, content: '', backup: backupOf(path) })),
      ...pathsIn(rest[1]).map((path) => ({ remove: path, backup: backupOf(path) })),
    ],
    values: { restarts, serving, reload },
  }
}
