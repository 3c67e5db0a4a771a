// What only the operator knows of the nodes is mirrored in the cluster, so that it outlives the folder.

import { type ClusterApi, type KubeOptions, pinCluster } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { findAliases } from '../../../core/folder/aliases.js'
import { readCaSecretLocations } from '../../../core/folder/ca-secret-locations.js'
import { readClusterRecord } from '../../../core/folder/cluster-record.js'
import { folderBehind } from '../../../core/folder/folder-behind.js'
import { managerOf, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { givenNames } from '../../../core/node/san-policy.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import type { CallOptions, KubeClient } from '../../../lib/kube/client.js'
import { type ConfigMap, KUBE_SYSTEM, newConfigMap } from '../../../lib/kube/object.js'
import { type ClusterPlan, nothing, planEdit } from '../../../lib/kube/plan.js'
import { listed } from '../../../lib/text.js'
import { MIRROR, MIRROR_NAME, MIRROR_PATH, type MirroredNode, readMirror, writeMirror } from './format.js'
import { type Merged, mergeMirror, rememberMirror } from './merge.js'

export { MIRROR_NAME, MIRROR_PATH, type Mirror, readMirror } from './format.js'

/** A rotation must not hang at its end on an API that has died meanwhile. */
const BRIEF = 4 * SECOND

const byNodeName = (nodes: readonly MirroredNode[]) => new Map(nodes.map((node) => [node.nodeName ?? node.name, node]))

function recorded(context: Context, view: ClusterApi): MirroredNode[] {
  const aliases = findAliases(context.folder.nodes, [...view.nodes.values()], (node) =>
    context.folder.addressesOf(node),
  )
  const realNames = new Map([...aliases].map(([real, { name }]) => [name, real]))
  return context.folder.nodes.map((spec) => ({
    name: spec.name,
    // Only for a lost folder. A signer of an earlier release would give that Node the entry's names.
    nodeName: usesSigner(spec) ? undefined : realNames.get(spec.name),
    role: spec.role,
    extraSans: spec.extraSans,
    names: givenNames(spec, context.folder.addressesOf(spec)),
    managedBy: managerOf(spec),
  }))
}

interface Update {
  /** Nodes to take out of it. */
  removed?: readonly string[]
  /** Overwrite what a newer checkout wrote. */
  force?: boolean
}

/** One update of the mirror. `edit` may be asked again, if another writer comes in between. */
class MirrorEdit {
  wasRead = false
  #merged: Merged | undefined

  constructor(
    private readonly context: Context,
    private readonly view: ClusterApi,
    private readonly update: Update = {},
  ) {}

  edit = (map = newConfigMap(KUBE_SYSTEM, MIRROR_NAME)): ConfigMap => {
    const { context, view, update } = this
    this.wasRead = true
    const { sans, certificateLifetimeMs } = context.folder.settings
    const own = { nodes: recorded(context, view), sans, certificateLifetimeMs }
    const found = readMirror(map)
    this.#merged = update.force ? { mirror: own, newer: [] } : mergeMirror(context, own, found)
    const ownNames = own.nodes.flatMap(({ name, nodeName = name }) => [name, nodeName])
    const settled = new Set([...(update.removed ?? []), ...ownNames])
    // A folder that knows only some of the nodes must not erase what is known of the rest.
    const others = found.nodes.filter(
      ({ name, nodeName = name }) => !settled.has(name) && !settled.has(nodeName) && view.nodes.has(nodeName),
    )
    const { mirror } = this.#merged
    return writeMirror(map, { ...mirror, nodes: [...others, ...mirror.nodes] })
  }

  /** Unless `create`, a cluster without a mirror gets none. */
  async apply(create: boolean, options?: CallOptions): Promise<void> {
    await this.view.client.edit<ConfigMap>(MIRROR_PATH, (map) => (map || create ? this.edit(map) : undefined), options)
    if (!this.#merged) return
    await rememberMirror(this.context.folder, this.#merged)
    const { newer } = this.#merged
    if (newer.length === 0) return
    const cause = `another checkout has changed ${listed(newer)} in ${MIRROR}, which is left as it is`
    const hint = 'If certlet.yaml is right as it is: certlet certs rotate --if-needed --force'
    this.context.progress.fail(folderBehind(cause, hint))
  }
}

function notMirrored(error: unknown): string {
  const { message, hint } = asCertletError(error)
  return `${MIRROR} was not updated: ${message}. ${hint}`
}

export async function planInventoryConfigMap(context: Context, view: ClusterApi): Promise<ClusterPlan> {
  const current = await view.client.find<ConfigMap>(MIRROR_PATH)
  const mirror = new MirrorEdit(context, view)
  const title = `mirror roles and extra SANs to ${MIRROR}`
  return planEdit(view.client, {
    title,
    path: MIRROR_PATH,
    current,
    edit: mirror.edit,
    apply: () => mirror.apply(true),
  }).catch((error) => nothing(notMirrored(error)))
}

async function isInUse(client: KubeClient, map: ConfigMap): Promise<boolean> {
  // As text, since a damaged mirror must not stop a repair.
  if (Object.values(map.data ?? {}).some((text) => text.includes('"managedBy":"signer"'))) return true
  const { leasesIn } = await import('../../../core/managers/signer-leases.js')
  return (await leasesIn(client).catch(() => undefined))?.some(({ live }) => live) ?? true
}

export async function planInventoryConfigMapRemoval(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(MIRROR_PATH)
  if (current && (await isInUse(client, current))) return nothing(`${MIRROR} stays, since a signer reads it`)
  return planEdit(client, { title: `delete ${MIRROR}`, path: MIRROR_PATH, current, edit: () => undefined })
}

/** For a signer, which must not go by an older inventory: creates the mirror if need be, and pins the cluster. */
export async function ensureInventoryConfigMap(context: Context): Promise<void> {
  const view = context.cluster.api
  if (!view) throw new InputError('no-cluster', `${MIRROR} cannot be written without the API`, 'Pass --kubeconfig.')
  if (context.dryRun) return
  await pinCluster(context.folder, view)
  await new MirrorEdit(context, view).apply(true)
}

/** A signer in a pod has nothing else to go by, so for it a stale mirror is a failure. */
function reportStale({ folder, progress }: Context, cause: string, always: boolean): void {
  const hint = 'A signer in a pod goes by the earlier entries. Run, with a kubeconfig: certlet certs rotate --if-needed'
  if (folder.nodes.some(usesSigner) || readCaSecretLocations(folder.dir).length > 0)
    progress.fail(new CertletError('mirror-stale', cause, hint))
  else if (always) progress.warn(cause)
}

/** Updates the mirror if there is one. */
export async function refreshInventoryConfigMap(context: Context, update: Update = {}): Promise<void> {
  const view = context.cluster.api
  // With no pin, the cluster may be another folder's.
  if (!view || context.dryRun || !readClusterRecord(context.folder.dir)) return
  const mirror = new MirrorEdit(context, view, update)
  await mirror
    .apply(false, { timeoutMs: Math.min(context.timeoutMs, BRIEF) })
    .catch((error) => reportStale(context, notMirrored(error), mirror.wasRead))
}

/** The same, for a command that has changed the inventory and need not have asked the cluster. It never throws. */
export async function connectAndRefreshInventoryConfigMap(
  context: Context,
  kube: Omit<KubeOptions, 'timeoutMs'> = {},
  removed: readonly string[] = [],
): Promise<void> {
  const { folder } = context
  if (context.dryRun || !readClusterRecord(folder.dir)) return
  const brief = { ...kube, timeoutMs: Math.min(context.timeoutMs, BRIEF) }
  if (!context.cluster.api) await context.cluster.connect(brief).catch(() => {})
  if (context.cluster.api) return refreshInventoryConfigMap(context, { removed })
  reportStale(context, `${MIRROR} was not updated, as the cluster could not be asked`, false)
}

/** Fills in the nodes of `source` that the folder does not have yet. For the others, the folder is the truth. */
export async function fillFromInventoryConfigMap(
  context: Context,
  view: ClusterApi,
  source: { nodes: readonly { name: string; fields: Partial<NodeSpec> }[]; notices: string[] },
): Promise<void> {
  const known = byNodeName(recorded(context, view))
  const fresh = source.nodes.filter(({ name }) => !known.has(name))
  if (fresh.length === 0) return
  const map = await view.client.find<ConfigMap>(MIRROR_PATH).catch((error) => {
    if (asCertletError(error).code !== 'api-forbidden') throw error
    source.notices.push(`this user may not read ${MIRROR}, so no roles or extra SANs were taken from it`)
    return undefined
  })
  const entries = byNodeName(readMirror(map).nodes)
  const recalled: string[] = []
  for (const { name, fields } of fresh) {
    const entry = entries.get(name)
    if (!entry || fields.target === undefined) continue
    // An alias rests on what the Node claims, so it holds only for a login at the entry's own address.
    if (entry.name !== name && (entry.managedBy !== 'certlet' || !entry.names.includes(fields.target))) continue
    const { role, extraSans, managedBy } = entry
    if (role === 'worker' && extraSans.length === 0 && managedBy === 'certlet' && !view.nodes.get(name)?.controlPlane)
      continue
    Object.assign(fields, { role, extraSans }, managedBy !== 'certlet' && { managedBy })
    recalled.push(name)
  }
  if (recalled.length > 0) source.notices.push(`the roles and extra SANs of ${listed(recalled)} come from ${MIRROR}`)
}
