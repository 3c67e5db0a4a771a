import { type Applied, applyChange } from '../../../core/node/apply-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeScript } from '../../../core/node/script.js'
import { readUnfinished } from '../../../core/node/transaction.js'
import { replacementFiles } from '../files/replacement-files.js'
import type { NodePki } from '../model.js'
import { changeOf } from './lifecycle.js'
import type { Unattended } from './plan.js'
import { probesFor } from './probes.js'
import { componentsIn, type Proof, wordsOf } from './proof.js'
import { KIND } from './shell.js'

const READ_RECORD: NodeScript = { entry: `transaction_status ${KIND}`, uses: ['transaction'] }

/**
 * Ends the transaction of a run that was killed: confirms it if it is proven, or else reverts it. Undefined if there is
 * none. Otherwise `pki` is out of date.
 */
export async function finishUnfinished(
  node: RemoteNode,
  pki: NodePki,
  unattended?: Unattended,
): Promise<Applied<Proof> | undefined> {
  const resumes = readUnfinished(await node.run(READ_RECORD))
  if (!resumes) return undefined
  const probed = wordsOf(resumes.values.get('probed'))
  const after = probesFor(pki, {
    leaves: pki.leaves.map(({ name }) => name).filter((name) => probed.includes(name)),
    restarts: componentsIn(wordsOf(resumes.values.get('to_restart'))),
    names: [],
    kubeletPort: node.settings.kubeletPort,
    copies: [],
    absentCas: [],
    replacesController: Boolean(resumes.values.get('replaced_pod')),
  })
  // Where the earlier kubeconfigs kept their logins is no longer known.
  const before = after.filter(({ kind, name }) => kind !== 'login' && name !== 'healthy_kubelet')
  const change = changeOf({ node, pki, unattended }, { before, after }, { ...replacementFiles(pki, []), resumes })
  return applyChange(change, { step() {} })
}
