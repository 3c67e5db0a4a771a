// One node's way back to stock: what it needs, and doing that.
import type { OwnCas } from '../../../core/node/ca-files.js'
import { refuseHalfDoneUpgrade, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeScript } from '../../../core/node/script.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import { inspectMode, type KubeletJob, type ModeFacts, withoutBootstrapSetting } from '../../kubelet-certs/index.js'
import {
  describeRestored,
  planRestore,
  type Restore,
  removeOwnFiles,
  restoreKubelet,
  stillRequests,
} from '../../nodes/index.js'
import source from './files.sh?raw'

export interface NodeUndoOptions {
  /** The cluster had serverTLSBootstrap on without certlet, so a kubelet's configuration keeps it. */
  keepBootstrap: boolean
  force: boolean
  caKeyFile: string | undefined
}

export interface NodeUndo {
  /** Empty for a node that has nothing of certlet's. */
  changes: string[]
  restarts: boolean
  /** Its kubelet will go on asking Kubernetes for certificates, which someone else must then approve. */
  stillRequests: boolean
  restore: Restore
}

const script = (entry: string): NodeScript => ({ entry, uses: ['store', 'ca-facts'], sources: [source] })

/** Reads the node, and refuses it if it cannot go back. It writes nothing. */
export async function planNodeUndo(cas: OwnCas, node: RemoteNode, options: NodeUndoOptions): Promise<NodeUndo> {
  const hasStore = await readOwnFiles(node)
  const facts = await node.history()
  const restore = { facts, ...modeToRestore(cas, await inspectMode(node), options.keepBootstrap) }
  const { pair, mode } = planRestore(cas, node, restore)
  const restarts = mode ? mode.transaction.activate !== undefined : pair !== undefined && facts.listener !== undefined
  if (restarts) refuseUnrestartable(facts)
  if (restarts && !options.force) refuseHalfDoneUpgrade(facts)
  const hasCaFiles = [...facts.ca.bundle, ...facts.ca.apiBundle].some((ca) => cas.everHad(ca))
  const hasSignedFiles = !stillRequests(restore) && isSignedByAny(restore.mode?.requested ?? [], cas.bundle)
  const changes = [...(pair ? [pair.description] : []), ...(mode?.plan ?? [])]
  if (hasStore || hasCaFiles || hasSignedFiles || changes.length > 0)
    changes.push("remove certlet's files and the CA's")
  return { changes, restarts, stillRequests: stillRequests(restore), restore }
}

/** A kubelet whose requests someone else signs is not certlet's to change. */
export function modeToRestore(cas: OwnCas, mode: ModeFacts, keepBootstrap: boolean): Omit<Restore, 'facts'> {
  const { requested, bootstrapConfig, ownFlag } = mode
  const isServedByOthers = requested.length > 0 && !isSignedByAny(requested, cas.bundle)
  if (isServedByOthers && ownFlag === undefined) return { mode: undefined }
  if (isServedByOthers || keepBootstrap || !bootstrapConfig) return { mode }
  return { mode, config: withoutBootstrapSetting(bootstrapConfig) }
}

/** Whether the node has a folder of certlet's. Refuses one whose folder holds the backups of another unfinished change. */
async function readOwnFiles(node: RemoteNode): Promise<boolean> {
  const reply = await node.run(script('list_own_files'))
  if (reply.has('renewing')) {
    const hint = 'Let it finish. If it was interrupted, finish it: certlet cluster renew --if-needed'
    throw new CertletError('renewal-unfinished', "a renewal of kubeadm's certificates has not finished there", hint)
  }
  if (reply.has('changing-proxy'))
    throw new CertletError('proxy-unfinished', 'a change of its proxy has not finished', 'Run: certlet proxy apply')
  return reply.has('file')
}

/** No API server may verify kubelets any more. */
export async function undoNode(job: KubeletJob, options: NodeUndoOptions): Promise<NodeResult> {
  const { context, node, task } = job
  await task.waitForSlot()
  task.step('looking')
  const { changes, restarts, restore } = await planNodeUndo(context.cas, node, options)
  if (changes.length === 0) return { name: node.spec.name, outcome: 'skipped', detail: "it has nothing of certlet's" }
  if (restore.facts.ca.apiServerVerifies)
    throw new CertletError('api-server-verifies', "this node's API server still verifies kubelets", 'Run this again.')
  // An interrupted run restarted it, and the backups that could revert that are about to go.
  if (!restarts && restore.facts.lastRestart.unsettled) await task.watchAgain({ node, units: ['kubelet'] })
  const result = await restoreKubelet(job, restore, options.force)
  if (result.error || task.cutShort) return result
  await node.run(script('remove_replaced_pairs'))
  await removeOwnFiles(job, restore, {
    caKeyFile: options.caKeyFile,
    leaving: context.folder.nodes.map(({ name }) => name),
  })
  return { ...result, outcome: 'changed', detail: describeRestored(restore) }
}
