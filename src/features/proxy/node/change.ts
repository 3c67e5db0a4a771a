// A change of the proxy as a transaction, and its proofs.
import { posix } from 'node:path'
import type { Change, Failure } from '../../../core/node/apply-change.js'
import { KubeletProbe, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { lastLine } from '../../../core/node/reply.js'
import type { FileChange, Transaction, TransactionReport, Unfinished } from '../../../core/node/transaction.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import source from './change.sh?raw'
import { findDrift, type ProxyDiff } from './diff.js'
import { inspectProxy, type ProxyFacts } from './facts.js'
import { backupOf, type DesiredProxy, ENV_FILE, FOLDER_MARKER, fileText, LAYOUT, UNITS } from './files.js'
import { readsPair } from './guards.js'
import { proxyShell, secretIfNeeded } from './script.js'

/** Gives a node's units a proxy, or removes certlet's. It is proven by the running processes and a fresh handshake. */
export function proxyChange(
  node: RemoteNode,
  before: ProxyFacts,
  desired: DesiredProxy | undefined,
  steps: ProxyDiff & { restarts: string[]; reload: boolean; force: boolean },
): Change<void> {
  const { writes, removals, restarts, reload, force } = steps
  const mode = desired ? 'with' : 'without'
  const serving = before.listener !== undefined
  const running = UNITS.filter((unit) => pidOf(before, unit) > 0)
  const probe = new KubeletProbe(node, before)
  let servedBefore: ServedCertificate | undefined
  let atFirstProof: ProxyFacts | undefined

  async function proveServing(): Promise<void> {
    if (!servedBefore) return
    const served = await probe.awaitHandshake()
    // A certificate that the kubelet requests itself, or keeps elsewhere, may be a new one.
    if (!readsPair(before, node.settings)) return
    if (servesChain(served, servedBefore.chain) || servesChain(served, before.installed.chain)) return
    const subject = quoted(served.chain[0].subject)
    throw notProven('kubelet', `serves ${subject}, which is neither its earlier certificate nor kubelet.crt`)
  }

  return {
    ...withErrors(node),
    // A resumed run compares the node with the settings anyway, so the mark need not identify them.
    mark: desired ? 'proxy' : 'no-proxy',
    plan: [
      ...(before.hasLeftovers ? ["remove an interrupted run's backups"] : []),
      ...writes.map((path) => `write ${path}`),
      ...removals.map((path) => `remove ${path}`),
      ...(reload ? ['run systemctl daemon-reload'] : []),
      ...restarts.map((unit) => `restart ${unit}, and prove that it runs ${mode} the setting`),
    ],
    transaction: {
      ...proxyTransaction(before, restarts, serving),
      values: { restarts: restarts.map((unit) => `${unit}:${pidOf(before, unit)}`).join(' '), serving, reload },
      expect: [
        ['expect_unchanged', before.headings],
        ['prepare_proxy', ...writes],
      ],
      files: [...(desired ? writes.map((path) => writeOf(path, desired, before)) : []), ...removals.map(removalOf)],
      activate: [['activate_proxy', mode]],
      worksOnFullDisk: writes.length === 0,
    },
    // Refuses if no handshake works now, because then none could prove the change.
    async beforeApply() {
      if (restarts.length === 0 || !serving) return
      // A kubelet that still waits for its first certificate cannot complete a handshake.
      const mayFail = force || before.kubelet.serverTlsBootstrap
      servedBefore = await probe.handshake().catch((error) => (mayFail ? undefined : Promise.reject(error)))
    },
    async prove() {
      const now = await inspectRunning(node, running, atFirstProof)
      atFirstProof ??= now
      const [drift] = await findDrift(node, { ...now, hasLeftovers: false }, desired)
      if (drift) throw notProven(drift.unit, drift.reason)
      await proveServing()
    },
    async proveReverted(report) {
      const now = await inspectReverted(node, running, report)
      for (const [path, { text }] of before.files) {
        if (now.files.get(path)?.text !== text) throw notProven('files', `${path} is not as it was`)
      }
      for (const { unit, pid, managed, dropInLoaded, matchesEnvFile, fromCertlet } of now.units) {
        if (!restarts.includes(unit) || pid === pidOf(before, unit)) continue
        // The earlier process may have been older than its files, so the new one is compared with the restored files.
        if (managed && dropInLoaded ? !matchesEnvFile : fromCertlet) throw notProven(unit, 'lacks its earlier setting')
      }
      await proveServing()
    },
  }
}

/** Resumes the transaction that an earlier run left open. Its settings are unknown, so its units alone prove it. */
export function resumedChange(node: RemoteNode, before: ProxyFacts, resumes: Unfinished): Change<void> {
  const values = Object.fromEntries(resumes.values)
  const restarts = UNITS.filter((unit) => values.restarts?.includes(`${unit}:`))
  const serving = Boolean(values.serving)
  return {
    ...withErrors(node),
    mark: 'proxy-recovery',
    plan: ['prove the change that an interrupted run left, or else undo it'],
    transaction: {
      ...proxyTransaction(before, restarts, serving),
      resumes,
      files: [],
      values,
      beforeRevert: [['prepare_late_revert']],
    },
    async prove() {
      const now = await inspectProxy(node)
      const isDown = (unit: string): boolean =>
        pidOf(now, unit) === 0 ||
        pidOf(now, unit) !== pidOf(before, unit) ||
        (unit === 'kubelet' && serving && !now.listener)
      const down = restarts.find(isDown)
      if (down) throw notProven(down, 'does not stay up with the proxy change that an earlier run left')
    },
    async proveReverted(report) {
      const now = await inspectReverted(node, restarts, report)
      if (serving) await new KubeletProbe(node, now).awaitHandshake()
    },
  }
}

/** `serving` is whether the kubelet listened before the change. */
function proxyTransaction(before: ProxyFacts, restarts: string[], serving: boolean): Omit<Transaction, 'files'> {
  return {
    kind: 'proxy',
    shell: proxyShell(source, ['restart']),
    parameters: { ...LAYOUT, own_folders: before.ownFolders.join(' '), log_filter: 'redact' },
    conflict: 'proxy-changed',
    reactivate: [['reactivate_proxy']],
    cleanUp: [['clean_up_proxy']],
    // A kubelet is watched by its socket. For one that does not listen yet, the proof compares PIDs.
    watch: restarts.filter((unit) => unit !== 'kubelet' || serving),
    // The first requests to the runtimes, then a reload and each restart, forward and back.
    timeouts: 1 + 2 * (1 + restarts.length),
  }
}

function writeOf(path: string, desired: DesiredProxy, { ownFolders }: ProxyFacts): FileChange {
  const text = fileText(path, desired) + (ownFolders.includes(posix.dirname(path)) ? `${FOLDER_MARKER}\n` : '')
  const file = { write: path, backup: backupOf(path) }
  if (path === ENV_FILE) return { ...file, content: secretIfNeeded(desired, text), mode: 0o600 }
  return { ...file, content: text, mode: 0o644 }
}

const removalOf = (path: string): FileChange => ({ remove: path, backup: backupOf(path) })
const pidOf = ({ units }: ProxyFacts, name: string): number => units.find(({ unit }) => unit === name)?.pid ?? 0
const readTheLog = (unit: string): string => `Read its log on the node: journalctl -u ${unit}`
const notProven = (unit: string, reason: string): CertletError =>
  new CertletError('not-proven', `${unit}: ${reason}`, unit === 'files' ? 'Run this again.' : readTheLog(unit))

/** Reads the node, and throws unless each of `units` runs, with the same process as `earlier`. */
async function inspectRunning(node: RemoteNode, units: string[], earlier?: ProxyFacts): Promise<ProxyFacts> {
  const now = await inspectProxy(node)
  for (const unit of units) {
    if (pidOf(now, unit) === 0) throw notProven(unit, 'no longer runs')
    if (earlier && pidOf(now, unit) !== pidOf(earlier, unit)) throw notProven(unit, 'restarted while the node settled')
  }
  return now
}

async function inspectReverted(node: RemoteNode, units: string[], { values }: TransactionReport): Promise<ProxyFacts> {
  const notBack = values.get('revert_unit')
  if (notBack) throw notProven(printable(notBack), 'is not back')
  return inspectRunning(node, units)
}

function withErrors(node: RemoteNode): Pick<Change<void>, 'node' | 'explain' | 'stuck'> {
  return {
    node,
    explain: (failure) => explain(failure, formatDuration(node.options.timeoutMs)),
    stuck({ path, stderr, cause }) {
      const message = `${cause.message}, and ${path} could not be put back${stderr && ` (${lastLine(stderr)})`}`
      return new CertletError('proxy-stuck', message, 'Repair the disk, then run this again.')
    },
  }
}

function explain({ trouble, unit, output }: Failure, timeout: string): CertletError | undefined {
  const printed = output && `: ${printable(lastLine(output))}`
  if (trouble === 'reload-failed')
    return new CertletError(trouble, `systemctl daemon-reload failed${printed}`, 'Run it on the node to see why.')
  if (trouble === 'setting-ignored') {
    const hint = `See what else sets its variables: systemctl cat ${unit}. A restartCommand must go through systemd.`
    return new CertletError('proxy-ignored', `${unit} came back without the change to its variables`, hint)
  }
  // The engine explains a failed restart of the kubelet.
  if (unit === 'kubelet' && trouble !== 'unit-not-back') return undefined
  const cause = trouble === 'restart-failed' ? `did not restart${printed}` : `was not back within ${timeout}`
  return new CertletError('unit-not-back', `${unit} ${cause}`, readTheLog(unit))
}
