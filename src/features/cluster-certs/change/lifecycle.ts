// What a new change and the end of an unfinished one share: the shell's parameters, the proofs and the errors.
import type { Change } from '../../../core/node/apply-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Parameters } from '../../../core/node/script.js'
import { commandOf, readValues, type Transaction } from '../../../core/node/transaction.js'
import { namesOf } from '../../../lib/collections.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { NodePki } from '../model.js'
import { etcdParameters, processParameters } from './components.js'
import type { Unattended } from './plan.js'
import type { Probe } from './probe.js'
import { isVital } from './probes.js'
import { notEnded, notProven, type Proof, READ_THE_LOGS, readProof } from './proof.js'
import { CHANGE_SHELL, KIND, QUORUM_AT_RISK } from './shell.js'

/** The probes for the files as they were, and as they will be. */
export interface Probes {
  before: readonly Probe[]
  after: readonly Probe[]
}

/** A server that has not loaded a new pair by then is restarted. */
const RELOAD_SECONDS = 5
/** An API server loses its watch on a file that is missing for a moment, and looks again after a minute. That beats an outage. */
const API_RELOAD_SECONDS = 65
/** Outlasts the kubelet's first back-off of 10 s, which it ends up to 15 s late. */
const BACK_OFF_SECONDS = 30
/** A kubelet replaces a static pod in about 13 s. Its restart makes pods unready, so it gets much longer than that. */
const REPLACEMENT_SECONDS = 75
/** For a new leader of etcd. */
const ELECTION_SECONDS = 10
/** For a kubelet that has just started, for a reload, for etcd and for the API server; and anew after each restart that a wait makes. */
const MAX_WAITS = 10

interface ChangedNode {
  node: RemoteNode
  pki: NodePki
  unattended: Unattended | undefined
}

export function changeOf(
  { node, pki, unattended }: ChangedNode,
  probes: Probes,
  transaction: Pick<Transaction, 'files'> & Partial<Transaction>,
): Change<Proof> {
  const timeoutSeconds = Math.ceil(node.options.timeoutMs / SECOND)
  // A process may have to wait out a back-off, and then for etcd or the API server.
  const replacesPod = namesOf(probes.after).includes('replaced_controller')
  const startSeconds = (replacesPod ? REPLACEMENT_SECONDS : BACK_OFF_SECONDS) + timeoutSeconds
  const parameters = {
    ...processParameters(pki, node.settings.kubeletPort),
    ...etcdParameters(pki),
    ...probeParameters(probes),
    reload_seconds: RELOAD_SECONDS,
    api_reload_seconds: Math.min(API_RELOAD_SECONDS, RELOAD_SECONDS + 2 * timeoutSeconds),
    back_off_seconds: BACK_OFF_SECONDS,
    start_seconds: startSeconds,
    replacement_seconds: REPLACEMENT_SECONDS,
    kubelet_startup_seconds: BACK_OFF_SECONDS + timeoutSeconds,
    quorum_seconds: Math.min(ELECTION_SECONDS, timeoutSeconds),
    is_unattended: unattended !== undefined,
    has_other_api: unattended?.hasOtherApiServer === true,
    restart_command: node.settings.restartCommand,
  }
  const timeouts = MAX_WAITS * Math.ceil(startSeconds / timeoutSeconds) + 1
  return {
    node,
    plan: [],
    mark: KIND,
    transaction: {
      kind: KIND,
      conflict: 'certificates-changed',
      parameters,
      reactivate: [['activate_earlier_files']],
      timeouts: 2 * timeouts,
      ...transaction,
      shell: CHANGE_SHELL,
    },
    async prove({ values: earlier }) {
      const recorded = [
        'required',
        'restarted',
        'is_repair',
        'may_restart_kubelet',
        'kubelet_stays_down',
        'leaves_kubelet_stopped',
        'not_reloaded',
      ]
      const known = recorded.map((name) => [name, earlier.get(name) ?? ''] as const)
      const script = { ...CHANGE_SHELL, entry: 'prove_certificates' }
      const reply = await node.run(script, { ...parameters, ...Object.fromEntries(known) }, timeouts)
      const values = new Map([...known, ...readValues(reply)])
      if (values.has('cause')) throw notProven(values, probes.after, 'after')
      return readProof(values, probes.after, node.spec)
    },
    async proveReverted({ values }) {
      const trouble = values.get('revert_trouble')
      if (trouble === 'probe-failed') throw notProven(values, probes.before, 'before')
      if (trouble === 'not-ended') throw notEnded(values.get('revert_unit') ?? '')
      if (trouble) throw new CertletError('kubelet-not-back', 'the kubelet did not come back', READ_THE_LOGS)
    },
    explain({ trouble, unit, values }) {
      if (trouble === 'not-ended') return notEnded(unit)
      if (trouble === 'quorum-at-risk') return new CertletError(trouble, ...QUORUM_AT_RISK)
      return trouble === 'probe-failed' ? notProven(values, probes.after, 'after') : undefined
    },
    stuck: ({ path, backup, cause }) =>
      new CertletError(
        'certificates-stuck',
        `${cause.message}; the earlier ${path} could not be put back, and is kept as ${backup}`,
        'Repair the disk, then run this again: it puts that file back first.',
      ),
    statusCommand: 'certlet cluster status NAME',
  }
}

function probeParameters({ before, after }: Probes): Parameters {
  const commands = (when: string, probes: readonly Probe[]): [string, string][] => [
    [`${when}_probes`, namesOf(probes).join(' ')],
    ...probes.map(({ name, calls }): [string, string] => [`${when}_${name}`, commandOf(calls)]),
  ]
  const certificates = after.filter(({ kind }) => kind === 'handshake' || kind === 'login')
  return {
    ...Object.fromEntries([...commands('before', before), ...commands('after', after)]),
    vital_probes: namesOf(after.filter(isVital)).join(' '),
    reload_probes: namesOf(after.filter(({ kind }) => kind === 'reload')).join(' '),
    certificate_probes: namesOf(certificates).join(' '),
  }
}
