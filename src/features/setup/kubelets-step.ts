import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { hasLogin, isManagedByCertlet } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { windowOf } from '../../core/rollout/window.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { listed, plural } from '../../lib/text.js'
import { changeManager, previewSignerMove, status } from '../kubelet-certs/index.js'
import { sortNodes, type UnverifiableNode } from './cluster-nodes.js'
import type { SetupOptions } from './options.js'
import { apiOf, requireComplete, type Step } from './step.js'

export interface KubeletsPlan {
  steps: Step[]
  /** The nodes that take part in setup, and those of them that change. */
  members: NodeSpec[]
  moving: NodeSpec[]
  /** The Nodes that --skip-node names. */
  skipped: string[]
  /** Other Nodes that setup leaves as they are, and that a verifying client might reject. */
  unverifiable: UnverifiableNode[]
  /** Whether a client verifies kubelets with another CA, and so must get this one first. */
  trustFirst: boolean
}

const moveOptions = ({ caKeyFile, force }: SetupOptions) => ({
  caKeyFile,
  force,
  restart: true,
  replaceCa: false,
  askAgain: true,
})

/** Logs in to each node that is to move to the signer, and refuses if one cannot. */
export async function planKubelets(context: Context, api: ClusterApi, options: SetupOptions): Promise<KubeletsPlan> {
  const { members, skipped, unverifiable } = sortNodes(context, api, options.skipNodes)
  const unhealthy = await findUnhealthy(
    context,
    members.filter((spec) => !isManagedByCertlet(spec)),
  )
  const mayNeedMove = ({ name, ...spec }: NodeSpec): boolean =>
    isManagedByCertlet(spec) || (hasLogin(spec) && (unhealthy.get(name) ?? 'unreachable') !== 'unreachable')
  const { nodes, trustFirst } = await previewSignerMove(context, members.filter(mayNeedMove), moveOptions(options))
  const failed = namesOf(nodes.filter(({ error }) => error))
  if (failed.length > 0) {
    const hint = 'Fix that, and run this again. To leave out a worker: --skip-node NAME'
    throw new InputError('nodes-not-ready', `nothing was changed, as ${listed(failed)} cannot be set up`, hint)
  }

  const changing = nodes.filter(({ plan }) => plan?.length)
  const names = new Set(namesOf(changing))
  for (const [name, state] of unhealthy)
    if (!names.has(name)) unverifiable.push({ name, why: `its status is ${state}; see certlet certs status` })
  const restarts = changing.filter(({ restarted }) => restarted?.length).length
  const step: Step = {
    id: 'kubelets',
    title: `Have ${plural(names.size, 'kubelet')} get ${names.size === 1 ? 'its certificate' : 'their certificates'} from the signer`,
    details: describeRestarts(restarts, windowOf(options.maxUnavailable, names.size)),
    changes: changing.map(({ name, plan = [] }) => `${name}: ${plan.join('; ')}`),
    apply: (later) => move(later, [...names], options),
  }
  const moving = members.filter(({ name }) => names.has(name))
  return { steps: names.size > 0 ? [step] : [], members, moving, skipped, unverifiable, trustFirst }
}

/** A node that renews by itself is judged by a handshake, so a second run logs in to few. */
async function findUnhealthy(context: Context, specs: readonly NodeSpec[]): Promise<Map<string, string>> {
  const nodes = specs.length > 0 ? (await status(context, { names: namesOf(specs) })).nodes : []
  return new Map(nodes.filter((node) => node.status !== 'ok').map((node) => [node.name, node.status]))
}

function describeRestarts(restarts: number, window: number): string[] {
  if (restarts === 0) return ['No kubelet restarts.']
  const how = restarts === 1 ? '1 kubelet restarts' : `${restarts} kubelets restart once, ${window} at a time`
  return [`${how}. Pods keep running; open "logs -f" and "exec" streams are cut.`]
}

async function move(context: Context, names: string[], options: SetupOptions): Promise<undefined> {
  await apiOf(context)
  requireComplete(
    await changeManager(context, { ...options, ...moveOptions(options), to: 'signer', names, resume: false }),
  )
}
