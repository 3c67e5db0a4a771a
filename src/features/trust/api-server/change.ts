// The changes to an API server's files, as transactions. Their steps on the node are in change.sh.
import { posix } from 'node:path'
import type { Change, Failure } from '../../../core/node/apply-change.js'
import type { Facts } from '../../../core/node/facts.js'
import { halfDoneUpgrade } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { lastLine } from '../../../core/node/reply.js'
import type { Shell } from '../../../core/node/script.js'
import { type FileChange, type Transaction, unrecorded } from '../../../core/node/transaction.js'
import { formatDuration, MINUTE, SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { hostPort } from '../../../lib/net/dial.js'
import { toPem } from '../../../lib/x509/certificate.js'
import steps from './change.sh?raw'
import type { DesiredFiles } from './desired-files.js'
import {
  type ApiServer,
  connectionParameters,
  inspectApiServer,
  proveApiServer,
  READ_LOGS,
  timeoutsFor,
} from './inspect.js'
import inspect from './inspect.sh?raw'
import { MANIFEST, MANIFEST_BACKUP, type Manifest } from './manifest.js'

export const API_SERVER_TIMEOUT_MS = 4 * MINUTE
/** After the old process's grace period, the kubelet has so long to start the new one before it is restarted. */
const REPLACEMENT_SECONDS = 20
/** The longest wait for a kubelet that has just started. */
const KUBELET_STARTUP_MS = MINUTE

/** A control plane as it was read, with a connection to it. */
export interface Target {
  node: RemoteNode
  facts: Facts
  server: ApiServer
  /** The longest wait for an API server to start. */
  timeoutMs: number
  /** The Node whose kubelet the API server must reach. Without one, it need only be ready. */
  proofNode?: string | undefined
  /** Ends the old process soon after it has closed its port, rather than after its grace period. */
  isNew?: boolean | undefined
}

const SHELL: Shell = {
  uses: ['ca-facts', 'https', 'kubelet-startup', 'restart'],
  sources: [inspect, steps],
  errors: {
    'manifest-changed': () => ["something else changed the API server's manifest meanwhile", 'Run this again.'],
  },
}

const bundleBackupOf = ({ bundlePath }: ApiServer): string => `${posix.dirname(bundlePath)}/.kubelet-ca.crt.old`
const replacedFlagFileOf = ({ settings }: RemoteNode): string => `${settings.pkiDir}/certlet/api-server-flag`

/** Writes the files, and so restarts the API server. With `keepIfStillDown`, they stay if it was down before too. */
export function restartChange(target: Target, desired: DesiredFiles, keepIfStillDown: boolean): Change<void> {
  const { node, server } = target
  const { manifest, bundle, replacedFlag } = desired
  const files: FileChange[] = []
  if (toPem(bundle) !== toPem(server.bundle))
    files.push({ write: server.bundlePath, content: toPem(bundle), backup: bundleBackupOf(server), mode: 0o644 })
  files.push({ write: MANIFEST, content: manifest.text, backup: MANIFEST_BACKUP, keepIfEdited: true })
  // Last, because files are restored in this order too: if the manifest cannot be, this one must still match it.
  const flagFile = replacedFlagFileOf(node)
  if (replacedFlag !== server.replacedFlag)
    files.push(replacedFlag ? { write: flagFile, content: `${replacedFlag}\n` } : { remove: flagFile })
  return changeBetween(target, server.manifest, manifest, {
    values: { keep_if_still_down: keepIfStillDown },
    expect: [['save_first_api_server'], ['expect_manifest', server.manifest.text]],
    files,
    activate: [['await_new_api_server', manifest.caFile]],
    replacesUnfinished: true,
  })
}

/** Ends the change that an earlier run left unfinished: confirms it if it is proven, or else goes back to `earlier`. */
export function resumedChange(target: Target, earlier: Manifest, isDown: boolean): Change<void> {
  const { node, server } = target
  const change = changeBetween(target, earlier, server.manifest, {
    expect: [['expect_manifest', server.manifest.text, earlier.text]],
    files: [],
    resumes: server.unfinished,
    ...(!server.unfinished && describeUnrecorded(node, server, earlier)),
  })
  if (!isDown) return change
  return {
    ...change,
    prove: () => Promise.reject(new CertletError('api-server-down', 'the API server is down', READ_LOGS)),
    // It is no worse off if the earlier manifest does not start either, and the caller may yet repair it.
    proveReverted: async (report) => (report.values.has('revert_trouble') ? undefined : change.proveReverted(report)),
  }
}

/** certlet's first release left the backups of an unfinished change, but no record of it. */
function describeUnrecorded(node: RemoteNode, server: ApiServer, earlier: Manifest): Partial<Transaction> {
  const { manifest, bundlePath } = server
  const wasRemoval = earlier.caFile === bundlePath && manifest.caFile !== bundlePath
  const created = earlier.caFile === bundlePath ? [] : [replacedFlagFileOf(node)]
  return {
    resumes: unrecorded(earlier.text === manifest.text ? 'reverting' : 'applied', { created }),
    files: [
      { write: bundlePath, content: '', backup: bundleBackupOf(server) },
      { write: MANIFEST, content: '', backup: MANIFEST_BACKUP },
      ...created.map((write) => ({ write, content: '' })),
    ],
    beforeRevert: [['save_failed_api_server'], ['rewrite_replaced_flag', wasRemoval ? manifest.caFile : '']],
  }
}

/** Deletes the backups of an unfinished change without using them. Nothing restarts. */
export function discardBackupsChange(target: Target): Change<void> {
  const { manifest } = target.server
  return changeBetween(target, manifest, manifest, { files: [], reactivate: [], replacesUnfinished: true })
}

function changeBetween(
  { node, facts, server, timeoutMs, proofNode, isNew = false }: Target,
  before: Manifest,
  after: Manifest,
  transaction: Pick<Transaction, 'files'> & Partial<Transaction>,
): Change<void> {
  return {
    node,
    plan: [`edit ${MANIFEST}`, 'wait for the new API server'],
    mark: 'api-server',
    transaction: {
      kind: 'api-server',
      shell: SHELL,
      conflict: 'manifest-changed',
      parameters: {
        ...connectionParameters(after),
        manifest_backup: MANIFEST_BACKUP,
        kubelet_address: hostPort(facts.listener ?? '127.0.0.1', node.settings.kubeletPort),
        kubelet_startup_seconds: KUBELET_STARTUP_MS / SECOND,
        may_restart_kubelet: !facts.installed.broken && !facts.kubelet.startProblem && !halfDoneUpgrade(facts),
        end_early: isNew,
        replacement_seconds: before.graceSeconds + REPLACEMENT_SECONDS,
        api_timeout: Math.ceil(timeoutMs / SECOND),
      },
      beforeRevert: [['save_failed_api_server']],
      reactivate: [['await_earlier_api_server', before.caFile]],
      cleanUp: [['remove_stale_backups', bundleBackupOf(server)]],
      watch: ['kube-apiserver'],
      // Both the change and its revert may wait for the kubelet, restart it, and wait for an API server.
      timeouts: 2 * timeoutsFor(node, KUBELET_STARTUP_MS + timeoutMs),
      ...transaction,
    },
    prove: () => proveApiServer(node, after, proofNode),
    async proveReverted() {
      const now = await inspectApiServer(node, node.options.timeoutMs)
      if (now?.manifest.text !== before.text || now.running?.caFile !== before.caFile)
        throw new CertletError('api-server-down', 'the earlier API server is not running', READ_LOGS)
      await proveApiServer(node, before)
    },
    explain: (failure) => explain(failure, timeoutMs),
    stuck: ({ path, backup, cause }) =>
      new CertletError(
        'api-server-stuck',
        `${cause.message}; the earlier ${path} could not be put back, and is kept as ${backup}`,
        'Repair the disk, then run this again: it puts that file back first.',
      ),
  }
}

function explain({ trouble, output }: Failure, timeoutMs: number): CertletError {
  const within = `within ${formatDuration(timeoutMs)}`
  if (trouble === 'not-replaced') {
    const hint = "Read the kubelet's log on that node, or allow more time with --api-server-timeout."
    return new CertletError('api-server-not-replaced', `the kubelet started no new API server ${within}`, hint)
  }
  // Each line of a container's log begins with a time, a stream and a tag.
  const logged = lastLine(output.replace(/^\S+ std\w+ \w /gm, ''))
  const what = trouble === 'crashing' ? 'keeps exiting' : `was not ready ${within}`
  return new CertletError('api-server-failed', `the new API server ${what}${logged && `: ${logged}`}`, READ_LOGS)
}
