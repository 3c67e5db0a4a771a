import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { hasLogin, isManagedByCertlet, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { NodeResult } from '../../core/rollout/result.js'
import { describeRolloutTime } from '../../core/rollout/roll-out.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { listed, plural } from '../../lib/text.js'
import { changeManager, previewSignerMove, status } from '../kubelet-certs/index.js'
import { refuseSilentNodes, sortNodes, type UnverifiableNode } from './cluster-nodes.js'
import type { ResolvedOptions } from './options.js'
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
  warnings: string[]
}

function moveOptions({ cas }: Context, { caKeyFile, force, otherSigner }: ResolvedOptions) {
  // Another signer may only approve. setup's own signs with this CA, whatever else the clients trust.
  const onlyIfNeeded = { onUpgrade: false, leaveInstalled: false, issuer: otherSigner ? undefined : cas.bundle[0] }
  return { caKeyFile, force, restart: true, replaceCa: false, askAgain: true, onlyIfNeeded }
}

/** Logs in to each node that may have to move to the signer, and refuses if one cannot. */
export async function planKubelets(context: Context, api: ClusterApi, options: ResolvedOptions): Promise<KubeletsPlan> {
  const { members, skipped, unverifiable } = sortNodes(context, api, options.skipNodes)
  const unhealthy = await findUnhealthy(context, members)
  const mayMove = new Set(
    namesOf(members.filter((spec) => mayNeedMove(context, spec, unhealthy.get(spec.name), options))),
  )
  // A new folder must learn which control planes hold the CA key, and only a move records that.
  const candidates = members.filter(
    (spec) => mayMove.has(spec.name) || (!context.folder.exists && spec.role === 'control-plane' && hasLogin(spec)),
  )
  await refuseSilentNodes(api, namesOf(candidates))
  const preview = await previewSignerMove(context, candidates, moveOptions(context, options))
  const usesPods = members.some((spec) => context.connections.usesPod(spec))
  refuseFailures(preview.nodes, usesPods)

  const changing = preview.nodes.filter(({ name, plan }) =>
    mayMove.has(name) ? plan?.length : preview.keyHolders.includes(name),
  )
  const names = new Set(namesOf(changing))
  for (const [name, state] of unhealthy)
    if (!names.has(name)) unverifiable.push({ name, why: `its status is ${state}; see certlet certs status` })
  const rival = `Another CA answers the certificate requests of ${listed(preview.servedByOthers, 3)}. Stop any other approver first.`
  return {
    steps: changing.length > 0 ? [moveStep(context, changing, options)] : [],
    members,
    moving: members.filter(({ name }) => names.has(name)),
    skipped,
    unverifiable,
    trustFirst: preview.trustFirst,
    warnings: preview.servedByOthers.length > 0 && !options.otherSigner ? [rival] : [],
  }
}

/** `problem` is the status of a node that renews by itself and is not ok. */
function mayNeedMove(context: Context, spec: NodeSpec, problem: string | undefined, options: ResolvedOptions): boolean {
  if (!usesSigner(spec)) return hasLogin(spec)
  return problem === undefined ? dropsClusterCa(context, options) : problem !== 'unreachable'
}

/** Once setup's signer serves every kubelet, no client needs `trust apply --with-cluster-ca`. */
export const dropsClusterCa = ({ cas }: Context, { otherSigner }: ResolvedOptions): boolean =>
  cas.clusterCas.length > 0 && !otherSigner

/** The preview has shown each node's own error. */
function refuseFailures(nodes: readonly NodeResult[], usesPods: boolean): void {
  const failed = namesOf(nodes.filter(({ error }) => error))
  if (failed.length === 0) return
  const byPod = failed.length === nodes.length && !usesPods ? ' To do without SSH, add --via pod.' : ''
  const hint = `Fix that, and run this again.${byPod} To leave out a worker: --skip-node NAME`
  throw new InputError('nodes-not-ready', `nothing was changed, as ${listed(failed)} cannot be set up`, hint)
}

/** A node that renews by itself is judged by a handshake, so a second run logs in to few. */
async function findUnhealthy(context: Context, specs: readonly NodeSpec[]): Promise<Map<string, string>> {
  const names = namesOf(specs.filter((spec) => !isManagedByCertlet(spec)))
  const nodes = names.length > 0 ? (await status(context, { names })).nodes : []
  return new Map(nodes.filter((node) => node.status !== 'ok').map((node) => [node.name, node.status]))
}

function moveStep(planning: Context, nodes: readonly NodeResult[], options: ResolvedOptions): Step {
  const restarts = nodes.filter(({ restarted }) => restarted?.length).length
  return {
    id: 'kubelets',
    title: `Move ${plural(nodes.length, 'kubelet')} to the signer`,
    details: [
      describeRestarts(restarts, describeRolloutTime(planning, restarts, options, { restartsOnlyKubelets: true })),
    ],
    changes: nodes.map(({ name, plan = [] }) => `${name}: ${plan.join('; ') || 'record what it holds'}`),
    async apply(context) {
      await apiOf(context)
      const move = { ...options, ...moveOptions(context, options), names: namesOf(nodes), resume: false }
      requireComplete(await changeManager(context, { ...move, to: 'signer' }))
      return []
    },
  }
}

export function describeRestarts(restarts: number, time: string): string {
  if (restarts === 0) return 'No kubelet restarts.'
  const how = restarts === 1 ? '1 kubelet restarts' : `${restarts} kubelets restart once`
  return `${how}, which takes ${time}. Pods keep running; open "logs -f" and "exec" streams are cut.`
}
