import type { Context } from '../../../core/context/context.js'
import { hasLogin, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { describeRolloutTime, rollOut } from '../../../core/rollout/roll-out.js'
import { namesOf } from '../../../lib/collections.js'
import { asCertletError, InputError } from '../../../lib/errors.js'
import { listed, plural } from '../../../lib/text.js'
import { ClientGuard, hasOwnServerTlsBootstrap } from '../../trust/index.js'
import { describeUnverifiable, sortNodes } from '../cluster-nodes.js'
import { describeRestarts } from '../kubelets-step.js'
import type { SetupOptions } from '../options.js'
import { importNodes } from '../records.js'
import { apiOf, requireComplete, type Step } from '../step.js'
import { type NodeUndoOptions, planNodeUndo, undoNode } from './node.js'
import { loginMembers, recordStep } from './record-step.js'

interface KubeletsUndo {
  steps: Step[]
  /** The step that updates the folder afterwards. */
  records: Step[]
  warnings: string[]
  /** Whether a Node is left as it is. */
  isPartial: boolean
}

/** Logs in to every node, also to those that joined since, and refuses if one cannot go back. */
export async function planKubeletsUndo(context: Context, setup: SetupOptions): Promise<KubeletsUndo> {
  const { folder, cluster } = context
  const api = await apiOf(context)
  const options = { ...setup, keepBootstrap: await hasOwnServerTlsBootstrap(api) }
  const { members, skipped, unverifiable } = sortNodes(context, api, setup.skipNodes)
  const nodes = await readNodes(context, members.filter(hasLogin), options)
  const changing = nodes.filter(({ changes }) => changes.length > 0)
  const unchanged = new Set(namesOf(nodes.filter(({ changes }) => changes.length === 0)))
  const restarts = changing.filter((node) => node.restarts).length
  const step: Step = {
    id: 'kubelets',
    title: `Put ${plural(changing.length, 'node')} back on the kubelet's own certificate, and remove certlet's files`,
    details: [describeRestarts(restarts, describeRolloutTime(context, restarts, setup, {}))],
    changes: changing.map(({ name, changes }) => `${name}: ${changes.join('; ')}`),
    apply: (later) => undoNodes(later, unchanged, options),
  }
  const left = [
    warning(skipped, 'Left out, so logs and exec end there when a certificate from the signer expires'),
    warning(namesOf(members.filter((spec) => !hasLogin(spec))), 'Left as they are, since agents manage them'),
    unverifiable.length > 0 ? [`Left as it is: ${describeUnverifiable(unverifiable)}.`] : [],
  ].flat()
  const gone = folder.nodes.filter(({ name }) => !cluster.node(name))
  const requesting = nodes.filter((node) => node.stillRequests)
  const proxied = members.filter(({ name }) => folder.state.get(name).hasProxy)
  const warnings = [
    ...left,
    ...warning(namesOf(gone), 'No longer Nodes, so left to certlet node remove'),
    ...warning(namesOf(requesting), 'These keep their own serverTLSBootstrap, so approve their CSRs from now on'),
    ...warning(namesOf(proxied), 'These keep their proxy; see certlet proxy unset'),
  ]
  const isStale = (spec: NodeSpec): boolean => usesSigner(spec) || folder.state.get(spec.name).sans !== undefined
  const needsRecord = changing.length > 0 || members.filter(hasLogin).some(isStale)
  const records = needsRecord ? [recordStep(setup)] : []
  return { steps: changing.length > 0 ? [step] : [], records, warnings, isPartial: left.length > 0 }
}

const warning = (names: readonly string[], text: string): string[] =>
  names.length > 0 ? [`${text}: ${listed(names)}.`] : []

async function readNodes(
  { cas, connections, progress }: Context,
  specs: readonly NodeSpec[],
  options: NodeUndoOptions,
) {
  const failed: string[] = []
  const nodes = await mapNodes(progress, specs, async (spec) => {
    const { name } = spec
    try {
      const { restore: _, ...planned } = await connections.use(spec, (node) => planNodeUndo(cas, node, options))
      return [{ name, ...planned }]
    } catch (error) {
      failed.push(name)
      progress.finish(name, { name, outcome: 'failed', error: asCertletError(error) })
      return []
    }
  })
  if (failed.length === 0) return nodes.flat()
  const hint = 'Fix that, and run this again. To leave out a worker: --skip-node NAME'
  throw new InputError(
    'nodes-not-ready',
    `nothing was changed, as ${listed(failed.sort())} cannot go back to stock`,
    hint,
  )
}

async function undoNodes(
  context: Context,
  unchanged: ReadonlySet<string>,
  options: SetupOptions & NodeUndoOptions,
): Promise<undefined> {
  // A Node that joined after the plan was made may still have been told to ask the signer.
  await importNodes(context, options)
  const specs = (await loginMembers(context, options)).filter(({ name }) => !unchanged.has(name))
  const clientGuard = new ClientGuard(context)
  const job = { work: (node: RemoteNode, task: NodeTask) => undoNode({ context, node, task, clientGuard }, options) }
  requireComplete(await rollOut(context, specs, options, job))
}
