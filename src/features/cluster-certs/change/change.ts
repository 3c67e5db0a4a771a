// The change that puts new certificates into effect on a node. Its steps there are in activate.sh.
import type { Change } from '../../../core/node/apply-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Parameters } from '../../../core/node/script.js'
import { commandOf, readValues, type ShellCall, type Transaction } from '../../../core/node/transaction.js'
import { namesOf } from '../../../lib/collections.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { replacementFiles } from '../files/replacement-files.js'
import type { NodePki, Replacement } from '../model.js'
import { etcdParameters, processParameters, SHELL_NAMES } from './components.js'
import { requireReadyApi } from './health.js'
import { planActivation, type RestartChoices, type Unattended, withReplacements } from './plan.js'
import { isVital, type Probe, probesFor } from './probes.js'
import { notEnded, notProven, type Proof, READ_THE_LOGS, readProof } from './proof.js'
import { CHANGE_SHELL, KIND } from './shell.js'

export interface ChangeOptions extends RestartChoices {
  /** For control planes that need each other for a quorum. It must resolve once all of them are written. */
  together?: (() => Promise<void>) | undefined
}

/** The probes for the files as they were, and as they will be. */
interface Probes {
  before: readonly Probe[]
  after: readonly Probe[]
}

/** A server that has not loaded a new pair by then is restarted. */
const RELOAD_SECONDS = 5
/** An API server loses its watch on a file that is missing for a moment, and looks again after a minute. That beats an outage. */
const API_RELOAD_SECONDS = 65
/** Outlasts the kubelet's first back-off of 10 s, which it ends up to 15 s late. */
const BACK_OFF_SECONDS = 30

/** With no replacements, it only puts into effect what is stale, and starts what is down. */
export function certificatesChange(
  node: RemoteNode,
  pki: NodePki,
  replacements: readonly Replacement[],
  { together, ...choices }: ChangeOptions = {},
): Change<Proof> {
  const { leaves, restarts, mayRestartKubelet, isRepair } = planActivation(pki, replacements, choices)
  const scope = { leaves, restarts, names: addedNames(replacements), kubeletPort: node.settings.kubeletPort }
  const probes = { before: probesFor(pki, scope), after: probesFor(withReplacements(pki, replacements), scope) }
  const files = replacementFiles(pki, replacements)
  const change = changeOf({ node, pki, unattended: choices.unattended }, probes, {
    ...files,
    values: {
      ...files.values,
      probed: leaves.join(' '),
      to_restart: restarts.map((name) => SHELL_NAMES[name]).join(' '),
      may_restart_kubelet: mayRestartKubelet,
      leaves_kubelet_stopped: leaves.includes('kubelet.conf') && !restarts.includes('kubelet'),
      is_repair: isRepair || together !== undefined,
    },
    expect: [...files.expect, ['take_baseline']],
    activate: together ? ACTIVATE_TOGETHER : ACTIVATE,
    check: together ? [] : [['prove_the_rest']],
  })
  let isProvenByApply = !together
  return {
    ...change,
    plan: [...replacements.map(({ leaf }) => `replace ${leaf.name}`), ...restarts.map((name) => `restart ${name}`)],
    wasDown: isRepair && pki.components.length === 0,
    async beforeApply() {
      // A repair, or a new loopback certificate, may be just what the API server lacks.
      if (isRepair || together || restarts.includes('kube-apiserver')) return
      if (restarts.some((name) => name !== 'kubelet')) await requireReadyApi(node, pki)
    },
    async prove(report) {
      await together?.()
      if (!isProvenByApply) return change.prove(report)
      // A proof after the settling time must ask again.
      isProvenByApply = false
      return readProof(report.values, probes.after, node.spec)
    },
  }
}

const ACTIVATE: ShellCall[] = [['prove_new_files'], ['restart_processes']]
const ACTIVATE_TOGETHER: ShellCall[] = [['start_clock'], ['restart_processes'], ['await_own_etcd']]

function addedNames(replacements: readonly Replacement[]): string[] {
  const { leaf, chain } = replacements.find(({ leaf }) => leaf.name === 'apiserver') ?? {}
  return chain?.[0].sans.filter((name) => !leaf?.chain[0]?.sans.includes(name)) ?? []
}

interface ChangedNode {
  node: RemoteNode
  pki: NodePki
  unattended: Unattended | undefined
}

/** What a new change and the end of an unfinished one share. */
export function changeOf(
  { node, pki, unattended }: ChangedNode,
  probes: Probes,
  transaction: Pick<Transaction, 'files'> & Partial<Transaction>,
): Change<Proof> {
  const timeoutSeconds = Math.ceil(node.options.timeoutMs / SECOND)
  // A process may have to wait out a back-off, and then for etcd or the API server.
  const startSeconds = BACK_OFF_SECONDS + timeoutSeconds
  const parameters = {
    ...processParameters(pki, node.settings.kubeletPort),
    ...etcdParameters(pki),
    ...probeParameters(probes),
    reload_seconds: RELOAD_SECONDS,
    api_reload_seconds: Math.min(API_RELOAD_SECONDS, RELOAD_SECONDS + 2 * timeoutSeconds),
    back_off_seconds: BACK_OFF_SECONDS,
    start_seconds: startSeconds,
    is_unattended: unattended !== undefined,
    has_other_api: unattended?.hasOtherApiServer === true,
    restart_command: node.settings.restartCommand,
  }
  // A wait begins anew after each restart that it makes: of the API server, of etcd and of the kubelet.
  const timeouts = 5 * Math.ceil(startSeconds / timeoutSeconds) + 1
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
    certificate_probes: namesOf(certificates).join(' '),
  }
}
