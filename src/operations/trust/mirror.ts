// What only the operator knows of the nodes is mirrored in the cluster, so that it outlives the folder.
import { findAliases } from '../../cluster/aliases.js'
import { readClusterRecord } from '../../cluster/cluster-record.js'
import type { Inventory } from '../../cluster/inventory/model.js'
import { asksSigner, managerOf } from '../../cluster/managers.js'
import { readSecretPlaces } from '../../cluster/secret-record.js'
import { SECOND } from '../../duration.js'
import { asCertletError, InputError } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { type ConfigMap, newConfigMap, SYSTEM } from '../../kube/object.js'
import { givenNames } from '../../node/san-policy.js'
import { listed } from '../../text.js'
import { type ClusterView, type KubeOptions, pinCluster, viewClusterIfAny } from '../kubernetes.js'
import type { Run } from '../run.js'
import { MIRROR, MIRROR_NAME, MIRROR_PATH, type MirroredNode, readMirror, writeMirror } from './mirror-format.js'
import { type ClusterPlan, nothing, planEdit } from './step.js'

export { MIRROR_NAME, MIRROR_PATH, type Mirror, readMirror } from './mirror-format.js'

/** A rotation must not hang at its end on an API that has died meanwhile. */
const BRIEF = 4 * SECOND

const byNodeName = (nodes: readonly MirroredNode[]) => new Map(nodes.map((node) => [node.nodeName ?? node.name, node]))

function recorded(run: Run, view: ClusterView): MirroredNode[] {
  const aliases = findAliases(run.folder.nodes, [...view.nodes.values()], (node) => run.addressesOf(node))
  const realNames = new Map([...aliases].map(([real, { name }]) => [name, real]))
  return run.folder.nodes.map((spec) => ({
    name: spec.name,
    nodeName: realNames.get(spec.name),
    role: spec.role,
    extraSans: spec.extraSans,
    names: givenNames(spec, run.addressesOf(spec)),
    managedBy: managerOf(spec),
  }))
}

function mirrored(
  run: Run,
  view: ClusterView,
  map = newConfigMap(SYSTEM, MIRROR_NAME),
  removed: readonly string[] = [],
): ConfigMap {
  const own = recorded(run, view)
  const settled = new Set([...removed, ...own.flatMap(({ name, nodeName = name }) => [name, nodeName])])
  // A folder that knows only some of the nodes must not erase what is known of the rest.
  const others = readMirror(map).nodes.filter(
    ({ name, nodeName = name }) => !settled.has(name) && !settled.has(nodeName) && view.nodes.has(nodeName),
  )
  const { sans, certificateLifetimeMs } = run.folder.settings
  return writeMirror(map, { nodes: [...others, ...own], sans, certificateLifetimeMs })
}

function notMirrored(error: unknown): string {
  const { message, hint } = asCertletError(error)
  return `${MIRROR} was not updated: ${message}. ${hint}`
}

export async function planMirror(run: Run, view: ClusterView): Promise<ClusterPlan> {
  const current = await view.client.find<ConfigMap>(MIRROR_PATH)
  const edit = (map: ConfigMap | undefined) => mirrored(run, view, map)
  const title = `mirror roles and extra SANs to ${MIRROR}`
  return planEdit(view.client, { title, path: MIRROR_PATH, current, edit }).catch((error) =>
    nothing(notMirrored(error)),
  )
}

async function isInUse(client: KubeClient, map: ConfigMap): Promise<boolean> {
  // As text, since a damaged mirror must not stop a repair.
  if (Object.values(map.data ?? {}).some((text) => text.includes('"managedBy":"signer"'))) return true
  const { leasesIn } = await import('../managed/leases.js')
  return (await leasesIn(client).catch(() => [])).some(({ live }) => live)
}

export async function planUnmirror(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(MIRROR_PATH)
  if (current && (await isInUse(client, current))) return nothing(`${MIRROR} stays, since a signer reads it`)
  return planEdit(client, { title: `delete ${MIRROR}`, path: MIRROR_PATH, current, edit: () => undefined })
}

/** For a signer, which must not go by an older inventory: creates the mirror if need be, and pins the cluster. */
export async function ensureMirror(run: Run): Promise<void> {
  const { cluster: view, options } = run
  if (!view) throw new InputError('no-cluster', `${MIRROR} cannot be written without the API`, 'Pass --kubeconfig.')
  if (options.readOnly) return
  await pinCluster(run.folder, view)
  await view.client.edit<ConfigMap>(MIRROR_PATH, (map) => mirrored(run, view, map))
}

/** Updates the mirror if there is one, and takes the `removed` nodes out of it. A failure is a warning. */
export async function refreshMirror(run: Run, removed: readonly string[] = [], view = run.cluster): Promise<void> {
  const { options } = run
  // With no pin, the cluster may be another folder's.
  if (!view || options.readOnly || !readClusterRecord(run.folder.dir)) return
  let exists = false
  const edit = (map: ConfigMap | undefined) => {
    exists = map !== undefined
    return map && mirrored(run, view, map, removed)
  }
  await view.client.edit(MIRROR_PATH, edit, { timeoutMs: Math.min(options.timeoutMs, BRIEF) }).catch((error) => {
    if (exists) options.progress.warn(notMirrored(error))
  })
}

/** The same, for a command that has changed the inventory and need not have asked the cluster. It never fails. */
export async function followInMirror(
  run: Run,
  kube: Omit<KubeOptions, 'timeoutMs'> = {},
  removed: readonly string[] = [],
): Promise<void> {
  const { folder, options } = run
  if (options.readOnly || !readClusterRecord(folder.dir)) return
  const brief = { ...kube, timeoutMs: Math.min(options.timeoutMs, BRIEF) }
  run.cluster ??= await viewClusterIfAny(folder, brief, () => {}).catch(() => undefined)
  if (run.cluster) return refreshMirror(run, removed)
  if (!folder.nodes.some(asksSigner) && readSecretPlaces(folder.dir).length === 0) return
  options.progress.warn(
    `${MIRROR} was not updated, as the cluster could not be asked, so a signer in a pod goes by the earlier entries. ` +
      'Run, with a kubeconfig: certlet certs rotate --if-needed',
  )
}

/** Fills in the nodes of `source` that the folder does not have yet. For the others, the folder is the truth. */
export async function recallMirror(run: Run, view: ClusterView, source: Inventory): Promise<void> {
  const known = byNodeName(recorded(run, view))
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
    const { role, extraSans, managedBy } = entry
    if (role === 'worker' && extraSans.length === 0 && managedBy === 'certlet' && !view.nodes.get(name)?.controlPlane)
      continue
    Object.assign(fields, { role, extraSans }, managedBy !== 'certlet' && { managedBy })
    recalled.push(name)
  }
  if (recalled.length > 0) source.notices.push(`the roles and extra SANs of ${listed(recalled)} come from ${MIRROR}`)
}
