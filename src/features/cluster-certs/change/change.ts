// The change that puts new certificates and CAs into effect on a node. Its steps there are in activate.sh.
import type { Change } from '../../../core/node/apply-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { ShellCall } from '../../../core/node/transaction.js'
import { addedBy, removedBy } from '../files/ca-differences.js'
import { pathOfEdit } from '../files/ca-files.js'
import { replacementFiles } from '../files/replacement-files.js'
import { editsOfKind, withCaEdits } from '../files/with-ca-edits.js'
import { componentOf } from '../lookup.js'
import type { CaEdit, ComponentName, NodePki, Replacement } from '../model.js'
import { editsManifest, restartsForCas } from './ca-restarts.js'
import { SHELL_NAMES } from './components.js'
import { requireReadyApi } from './health.js'
import { changeOf, type Probes } from './lifecycle.js'
import { type Activation, planActivation, type RestartChoices, withReplacements } from './plan.js'
import { probesFor } from './probes.js'
import { type Proof, readProof } from './proof.js'

export interface ChangeOptions extends RestartChoices {
  /** For control planes that need each other for a quorum. It must resolve once all of them are written. */
  together?: (() => Promise<void>) | undefined
}

/** With no replacements and no edits, it only puts into effect what is stale, and starts what is down. */
export function certificatesChange(
  node: RemoteNode,
  pki: NodePki,
  replacements: readonly Replacement[],
  { together, ...choices }: ChangeOptions = {},
): Change<Proof> {
  const { caEdits = [] } = choices
  const planned = planActivation(pki, replacements, choices)
  const activation = { ...planned, isRepair: planned.isRepair || together !== undefined }
  const { restarts, isRepair } = activation
  const probes = probesOf(node, pki, { replacements, caEdits }, activation)
  const files = replacementFiles(pki, replacements, caEdits)
  const keepsQuorum = !together && restarts.includes('etcd') && componentOf(pki, 'etcd')?.pid !== undefined
  const awaitsKubelet = editsManifest(caEdits) && !isRepair && !restarts.includes('kubelet')
  const change = changeOf({ node, pki, unattended: choices.unattended }, probes, {
    ...files,
    values: { ...files.values, ...valuesOf(pki, caEdits, activation), keeps_quorum: keepsQuorum },
    expect: [
      ...callIf(awaitsKubelet, 'await_kubelet_ready'),
      ...callIf(keepsQuorum, 'expect_spare_quorum'),
      ...files.expect,
      ['take_baseline'],
    ],
    activate: [['move_watches', ...caFilesOf(caEdits)], ...(together ? ACTIVATE_TOGETHER : ACTIVATE)],
    check: callIf(!together, 'prove_the_rest'),
  })
  let isProvenByApply = !together
  return {
    ...change,
    plan: [
      ...caEdits.map((edit) => `edit ${pathOfEdit(edit)}`),
      ...replacements.map(({ leaf }) => `replace ${leaf.name}`),
      ...restarts.map((name) => `restart ${name}`),
    ],
    wasDown: planned.isRepair && pki.components.length === 0,
    async beforeApply() {
      // A repair, or a new loopback certificate, may be just what the API server lacks.
      if (isRepair || choices.restartApiServer) return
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

const callIf = (condition: boolean, name: string): ShellCall[] => (condition ? [[name]] : [])

const caFilesOf = (edits: readonly CaEdit[]): string[] =>
  editsOfKind(edits, 'copy').flatMap(({ copy }) => (copy.storage === 'file' ? copy.path : []))

const shellWords = (names: readonly ComponentName[]): string => names.map((name) => SHELL_NAMES[name]).join(' ')

/** The node records these, so that a later run can revert the change. */
function valuesOf(pki: NodePki, caEdits: readonly CaEdit[], { leaves, restarts, ...activation }: Activation) {
  const replacedPods: ComponentName[] = editsManifest(caEdits) ? ['kube-controller-manager'] : []
  return {
    probed: leaves.join(' '),
    to_restart: shellWords(restarts),
    replaced_pod: shellWords(replacedPods),
    ca_restarts: shellWords(restartsForCas(pki, caEdits).filter((name) => !replacedPods.includes(name))),
    may_restart_kubelet: activation.mayRestartKubelet,
    leaves_kubelet_stopped: leaves.includes('kubelet.conf') && !restarts.includes('kubelet'),
    is_repair: activation.isRepair,
  }
}

interface Edits {
  replacements: readonly Replacement[]
  caEdits: readonly CaEdit[]
}

function probesOf(node: RemoteNode, pki: NodePki, { replacements, caEdits }: Edits, activation: Activation): Probes {
  const edits = editsOfKind(caEdits, 'copy')
  const scope = {
    leaves: activation.leaves,
    restarts: activation.restarts,
    names: addedNames(replacements),
    kubeletPort: node.settings.kubeletPort,
    copies: edits.map(({ copy }) => copy),
    replacesController: editsManifest(caEdits),
  }
  const changed = withCaEdits(withReplacements(pki, replacements), caEdits)
  return {
    before: probesFor(pki, { ...scope, absentCas: edits.flatMap(addedBy) }),
    after: probesFor(changed, { ...scope, absentCas: edits.flatMap(removedBy) }),
  }
}

function addedNames(replacements: readonly Replacement[]): string[] {
  const { leaf, chain } = replacements.find(({ leaf }) => leaf.name === 'apiserver') ?? {}
  return chain?.[0].sans.filter((name) => !leaf?.chain[0]?.sans.includes(name)) ?? []
}
