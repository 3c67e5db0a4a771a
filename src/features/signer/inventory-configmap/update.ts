// Keeps the inventory ConfigMap in step with the folder. A signer in a pod reads it, and it outlives a lost folder.
import { type ClusterApi, pinCluster } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { findAliases } from '../../../core/folder/aliases.js'
import { readCaSecretLocations } from '../../../core/folder/ca-secret-locations.js'
import { readClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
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
import {
  INVENTORY_CONFIGMAP,
  INVENTORY_NAME,
  INVENTORY_PATH,
  readInventory,
  type StoredNode,
  writeInventory,
} from './format.js'
import { isPlainWorker, type Merged, mergeInventory, rememberWritten } from './merge.js'

/** A rotation must not hang at its end if the API server has gone down meanwhile. */
const MAX_WAIT_MS = 4 * SECOND

type UpdateContext = Pick<Context, 'folder' | 'cluster' | 'progress' | 'dryRun' | 'timeoutMs'>

const byNodeName = (nodes: readonly StoredNode[]) => new Map(nodes.map((node) => [node.nodeName ?? node.name, node]))

function entriesOf(folder: ClusterFolder, api: ClusterApi): StoredNode[] {
  const aliases = findAliases(folder.nodes, [...api.nodes.values()], (node) => folder.addressesOf(node))
  const realNames = new Map([...aliases].map(([real, { name }]) => [name, real]))
  return folder.nodes.map((spec) => ({
    name: spec.name,
    // Only for rebuilding a lost folder. Not for a signer's node: an older signer would grant that Node these names.
    nodeName: usesSigner(spec) ? undefined : realNames.get(spec.name),
    role: spec.role,
    extraSans: spec.extraSans,
    names: givenNames(spec, folder.addressesOf(spec)),
    managedBy: managerOf(spec),
  }))
}

interface UpdateOptions {
  /** Nodes to remove from the ConfigMap. */
  removed?: readonly string[]
  /** Overwrite what a newer checkout wrote. */
  force?: boolean
}

/** One update of the ConfigMap. `edit` is called again after a write conflict. */
class InventoryUpdate {
  wasRead = false
  #merged: Merged | undefined

  constructor(
    private readonly context: Pick<Context, 'folder' | 'progress'>,
    private readonly api: ClusterApi,
    private readonly update: UpdateOptions = {},
  ) {}

  edit = (map = newConfigMap(KUBE_SYSTEM, INVENTORY_NAME)): ConfigMap => {
    const { context, api, update } = this
    this.wasRead = true
    const { sans, certificateLifetimeMs } = context.folder.settings
    const own = { nodes: entriesOf(context.folder, api), sans, certificateLifetimeMs }
    const found = readInventory(map)
    this.#merged = update.force ? { inventory: own, newer: [] } : mergeInventory(context.folder, own, found)
    const ownNames = own.nodes.flatMap(({ name, nodeName = name }) => [name, nodeName])
    const known = new Set([...(update.removed ?? []), ...ownNames])
    // A folder that knows only some of the nodes must not erase what is known of the rest.
    const others = found.nodes.filter(
      ({ name, nodeName = name }) => !known.has(name) && !known.has(nodeName) && api.nodes.has(nodeName),
    )
    const { inventory } = this.#merged
    return writeInventory(map, { ...inventory, nodes: [...others, ...inventory.nodes] })
  }

  /** A missing ConfigMap is created only if `create` is set. */
  async apply(create: boolean, options?: CallOptions): Promise<void> {
    const edit = (map: ConfigMap | undefined) => (map || create ? this.edit(map) : undefined)
    await this.api.client.edit(INVENTORY_PATH, edit, options)
    if (!this.#merged) return
    await rememberWritten(this.context.folder, this.#merged)
    const { newer } = this.#merged
    if (newer.length === 0) return
    const cause = `another checkout has changed ${listed(newer)} in ${INVENTORY_CONFIGMAP}, which is left as it is`
    const hint = 'If certlet.yaml is right as it is: certlet certs rotate --if-needed --force'
    this.context.progress.fail(folderBehind(cause, hint))
  }
}

function notUpdated(error: unknown): string {
  const { message, hint } = asCertletError(error)
  return `${INVENTORY_CONFIGMAP} was not updated: ${message}. ${hint}`
}

export async function planInventoryConfigMap(
  context: Pick<Context, 'folder' | 'progress'>,
  api: ClusterApi,
): Promise<ClusterPlan> {
  const current = await api.client.find<ConfigMap>(INVENTORY_PATH)
  const update = new InventoryUpdate(context, api)
  const title = `copy the nodes' roles and extra SANs to ${INVENTORY_CONFIGMAP}`
  const step = { title, path: INVENTORY_PATH, current, edit: update.edit, apply: () => update.apply(true) }
  return planEdit(api.client, step).catch((error) => nothing(notUpdated(error)))
}

async function isUsedBySigner(client: KubeClient, map: ConfigMap): Promise<boolean> {
  // Searched as text, so that a damaged ConfigMap can still be removed.
  if (Object.values(map.data ?? {}).some((text) => text.includes('"managedBy":"signer"'))) return true
  // Loaded late, since every rotation loads this file.
  const { leasesIn } = await import('../../../core/managers/signer-leases.js')
  return (await leasesIn(client).catch(() => undefined))?.some(({ live }) => live) ?? true
}

export async function planInventoryConfigMapRemoval(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(INVENTORY_PATH)
  if (current && (await isUsedBySigner(client, current)))
    return nothing(`${INVENTORY_CONFIGMAP} stays, since a signer reads it`)
  return planInventoryConfigMapDeletion(client)
}

/** For a caller that removes the signer too. */
export async function planInventoryConfigMapDeletion(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(INVENTORY_PATH)
  const title = `delete ${INVENTORY_CONFIGMAP}`
  return planEdit(client, { title, path: INVENTORY_PATH, current, edit: () => undefined })
}

/** Creates or updates the ConfigMap, and pins the cluster. Call it before a node is handed to a signer. */
export async function ensureInventoryConfigMap(context: UpdateContext): Promise<void> {
  const api = context.cluster.api
  if (!api)
    throw new InputError('no-cluster', `${INVENTORY_CONFIGMAP} cannot be written without the API`, 'Pass --kubeconfig.')
  if (context.dryRun) return
  await pinCluster(context.folder, api)
  await new InventoryUpdate(context, api).apply(true)
}

/** A stale ConfigMap is a failure if a signer may depend on it. */
function reportStale({ folder, progress }: UpdateContext, cause: string, warnOtherwise: boolean): void {
  const hint =
    'A signer in a pod still uses the earlier entries. Run, with a kubeconfig: certlet certs rotate --if-needed'
  if (folder.nodes.some(usesSigner) || readCaSecretLocations(folder.dir).length > 0)
    progress.fail(new CertletError('mirror-stale', cause, hint))
  else if (warnOtherwise) progress.warn(cause)
}

/** Updates the ConfigMap if the cluster has one. */
export async function refreshInventoryConfigMap(context: UpdateContext, options: UpdateOptions = {}): Promise<void> {
  const api = context.cluster.api
  // If the folder is not pinned, the cluster may belong to another folder.
  if (!api || context.dryRun || !readClusterRecord(context.folder.dir)) return
  const update = new InventoryUpdate(context, api, options)
  await update
    .apply(false, { timeoutMs: Math.min(context.timeoutMs, MAX_WAIT_MS) })
    .catch((error) => reportStale(context, notUpdated(error), update.wasRead))
}

/** For a command that has changed the inventory, and may not have connected to the cluster yet. Never throws. */
export async function connectAndRefreshInventoryConfigMap(
  context: UpdateContext,
  removed: readonly string[] = [],
): Promise<void> {
  const { folder } = context
  if (context.dryRun || !readClusterRecord(folder.dir)) return
  if (!context.cluster.api) await context.cluster.tryConnect(Math.min(context.timeoutMs, MAX_WAIT_MS)).catch(() => {})
  if (context.cluster.api) return refreshInventoryConfigMap(context, { removed })
  reportStale(context, `${INVENTORY_CONFIGMAP} was not updated, because the cluster could not be reached`, false)
}

/** Gives imported nodes the role, extra SANs and manager from the ConfigMap. Nodes that the folder has are skipped. */
export async function fillFromInventoryConfigMap(
  context: Pick<Context, 'folder'>,
  api: ClusterApi,
  source: { nodes: readonly { name: string; fields: Partial<NodeSpec> }[]; notices: string[] },
): Promise<void> {
  const known = byNodeName(entriesOf(context.folder, api))
  const fresh = source.nodes.filter(({ name }) => !known.has(name))
  if (fresh.length === 0) return
  const map = await api.client.find<ConfigMap>(INVENTORY_PATH).catch((error) => {
    if (asCertletError(error).code !== 'api-forbidden') throw error
    source.notices.push(`this user may not read ${INVENTORY_CONFIGMAP}, so no roles or extra SANs were taken from it`)
    return undefined
  })
  const entries = byNodeName(readInventory(map).nodes)
  const filled: string[] = []
  for (const { name, fields } of fresh) {
    const entry = entries.get(name)
    if (!entry || fields.target === undefined) continue
    // An alias rests on an address that the Node claims, so trust it only if the login goes to the entry's own address.
    if (entry.name !== name && (entry.managedBy !== 'certlet' || !entry.names.includes(fields.target))) continue
    const { role, extraSans, managedBy } = entry
    if (isPlainWorker(entry) && !api.nodes.get(name)?.controlPlane) continue
    Object.assign(fields, { role, extraSans }, managedBy !== 'certlet' && { managedBy })
    filled.push(name)
  }
  if (filled.length > 0)
    source.notices.push(`the roles and extra SANs of ${listed(filled)} come from ${INVENTORY_CONFIGMAP}`)
}
