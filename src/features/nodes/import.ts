import { isDeepStrictEqual } from 'node:util'
import { type ClusterApi, isNamed, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { NodeConnections } from '../../core/context/node-connections.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { revokeCredentialsOf } from '../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { holdsSecrets, recordLeftSecrets, type SecretHolder } from '../../core/folder/left-secrets.js'
import { hasLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { listed, printable, quoted } from '../../lib/text.js'
import { getsCaKey, SignerNodeStatus } from '../kubelet-certs/index.js'
import {
  connectAndRefreshInventoryConfigMap,
  fillFromInventoryConfigMap,
  refreshInventoryConfigMap,
} from '../signer/index.js'
import { recordPodAccess } from './entries.js'
import { KubeNodes } from './inventory/kube-nodes.js'
import { type Fields, type Inventory, where } from './inventory/model.js'
import { type ImportPlan, type PlannedNode, planImport } from './inventory/plan.js'
import { refuseEmpty } from './inventory/read.js'
import { refuseLosingLastKey } from './secrets/ca-keys.js'
import { type CleanupOptions, cleanUp } from './secrets/cleanup.js'
import { describeSecrets, secretsOn } from './secrets/records.js'

interface ImportOptions extends CleanupOptions {
  prune: boolean
  /** For fields that neither the source nor the recorded entry gives. */
  defaults: Fields
}

export interface ImportReport extends ImportPlan {
  pruned: string[]
  /** Every node that has the CA key, or will get it with its next certificate. */
  caKeyNodes: string[]
  notices: string[]
  /** By name, for each pruned or demoted node that had or might have had a secret. */
  secretNotices: Map<string, string[]>
  /** Where the Nodes were read, if through a kubeconfig. */
  cluster?: { context: string; server: string }
}

export function importFile(context: Context, source: Inventory, options: ImportOptions): Promise<ImportReport> {
  return importNodes(context, source, options, (pruned) => connectAndRefreshInventoryConfigMap(context, pruned))
}

export async function importCluster(context: Context, options: ImportOptions): Promise<ImportReport> {
  const { folder } = context
  // A folder with no nodes accepts any cluster, and is pinned to it below.
  const api = await context.cluster.connect({ anyCluster: folder.nodes.length === 0 })
  const { context: kubeContext, server } = api.client.config
  const cluster = { context: kubeContext, server: server.origin + server.pathname.replace(/\/$/, '') }
  const file = `context ${quoted(kubeContext)} at ${cluster.server}`
  if (isNamed(context.kube)) refuseUnrelatedCluster(folder, api, file)
  const found = new KubeNodes()
  for (const node of api.nodes.values()) found.add(node, { file })
  const source = found.inventory()
  for (const name of api.misnamed)
    source.passedOver.push({ name: printable(name), reason: 'no certificate can hold its name' })
  await markSignerNodes(context, source)
  await fillFromInventoryConfigMap(context, api, source)
  const report = await importNodes(context, refuseEmpty(source, file), options, async (pruned) => {
    if (!context.dryRun) await pinCluster(folder, api)
    await refreshInventoryConfigMap(context, { removed: pruned })
  })
  return { ...report, cluster }
}

/** Records all of the source's nodes, or none. Then it calls `updateCluster`, and last it removes secrets. */
async function importNodes(
  context: Context,
  source: Inventory,
  options: ImportOptions,
  updateCluster: (pruned: string[]) => Promise<unknown>,
): Promise<ImportReport> {
  const { folder } = context
  const seen = folder.nodes
  let plan = await planChanges(context, source, options)
  if (!isDeepStrictEqual(plan.nodes, seen)) refuseLossyRewrite(folder.dir)
  if (!context.dryRun) {
    await recordPodAccess(context, plan.nodes)
    await folder.editNodes(async () => {
      // Another run may have recorded nodes before this one got the lock.
      if (folder.nodes !== seen) plan = await planChanges(context, source, options)
      return plan.nodes
    })
    await recordLeftSecrets(folder.dir, plan.removed.filter(holdsSecrets))
    await updateState(folder, plan.report.planned, plan.report.pruned)
  }
  await updateCluster(plan.report.pruned)
  return { ...plan.report, secretNotices: await removeSecrets(context, plan, options) }
}

async function planChanges(context: Context, source: Inventory, options: ImportOptions) {
  const { folder } = context
  const addressesOf = (node: NodeSpec): string[] => folder.addressesOf(node)
  const plan = planImport(folder.nodes, source, options.defaults, folder.dir, addressesOf, options.prune)
  const holdsKey = ({ name }: NodeSpec): boolean => folder.state.get(name).holdsCaKey === true
  const absent = options.prune ? plan.absent : []
  const demoted = plan.planned
    .filter(({ node, before }) => before?.role === 'control-plane' && node.role === 'worker' && holdsKey(node))
    .map(({ node }) => node)
  await refuseLosingLastKey(context, [...absent.filter(holdsKey), ...demoted], options.caKeyFile)
  const pruned = namesOf(absent)
  const byName = new Map(folder.nodes.map((node) => [node.name, node]))
  for (const name of pruned) byName.delete(name)
  for (const { node } of plan.planned) byName.set(node.name, node)
  const nodes = [...byName.values()]
  await refuseSharedTargets(context.connections, plan.planned, nodes)

  const caKeyNodes = namesOf(nodes.filter((node) => (hasLogin(node) ? getsCaKey(context, node) : holdsKey(node))))
  const keptTargets = plan.planned.flatMap(({ node: { name, target, via }, listed }) => {
    const internalIp = via === 'pod' ? undefined : listed.addresses && listed.fields.target
    if (internalIp === undefined || internalIp === target || internalIp === folder.state.get(name).address) return []
    return `${name} keeps its target ${target}, although its Node has ${internalIp}. To use that: certlet node edit ${name} --target ${internalIp}`
  })
  return {
    nodes,
    removed: secretsOn(folder, absent),
    demoted: secretsOn(folder, demoted).map((holder) => ({ ...holder, proxyPassword: false })),
    report: { ...plan, pruned, caKeyNodes, notices: [...source.notices, ...keptTargets] },
  }
}

function removeSecrets(
  context: Context,
  { removed, demoted }: Record<'removed' | 'demoted', SecretHolder[]>,
  options: ImportOptions,
) {
  if (context.dryRun) {
    const holders = [...removed, ...demoted].filter(holdsSecrets)
    return new Map(holders.map((holder) => [holder.node.name, [`would give up ${describeSecrets(holder)}`]]))
  }
  // Without a pin another machine may answer, so finding no secret there would prove nothing.
  const reasonToSkip = ({ pin }: SecretHolder) => (pin === undefined ? 'its identity was never pinned' : undefined)
  return cleanUp(context, { removed, demoted, reasonToSkip }, options)
}

async function updateState(folder: ClusterFolder, planned: readonly PlannedNode[], pruned: string[]): Promise<void> {
  await Promise.all([
    revokeCredentialsOf(folder.dir, pruned),
    folder.state.forget(pruned),
    ...planned.map(({ node, listed: { addresses }, before }) => {
      // The pin stays, so that another machine at the new target is refused.
      const moved = before !== undefined && before.target !== node.target
      const patch = { ...(moved && { address: undefined }), ...(addresses && { nodeAddresses: addresses }) }
      return moved || addresses ? folder.state.update(node.name, patch) : undefined
    }),
  ])
}

/** A kubelet that gets its certificate from the signer would ignore one that certlet installed. */
async function markSignerNodes(context: Context, source: Inventory): Promise<void> {
  const { signed, unseenNodes } = await new SignerNodeStatus(context).checkUnrecorded()
  const names = new Set([...namesOf(signed), ...unseenNodes])
  for (const { name, fields } of source.nodes) if (names.has(name)) fields.managedBy = 'signer'
  if (names.size > 0) source.notices.push(`recorded as managed by the signer: ${listed([...names])}`)
}

/** Even an explicit --kubeconfig or --context can name the wrong cluster. */
function refuseUnrelatedCluster(folder: ClusterFolder, api: ClusterApi, source: string): void {
  if (folder.nodes.length === 0 || readClusterRecord(folder.dir)) return
  const addresses = new Set([...api.nodes.values()].flatMap((node) => node.addresses))
  const isInCluster = (node: NodeSpec): boolean =>
    api.nodes.has(node.name) || folder.addressesOf(node).some((address) => addresses.has(address))
  if (folder.nodes.some(isInCluster)) return
  throw new InputError(
    'other-cluster',
    `${source} may be another cluster: no Node there has the name or address of ${listed(namesOf(folder.nodes))}`,
    'Choose this cluster with --kubeconfig or --context. If it is the right one, first record one of its nodes with certlet node import FILE.',
  )
}

/** Adds the line of the source to the error. */
async function refuseSharedTargets(
  connections: NodeConnections,
  planned: PlannedNode[],
  all: NodeSpec[],
): Promise<void> {
  const imported = planned.map(({ node }) => node)
  await connections.refuseSharedTargets(imported, all).catch((error: unknown) => {
    if (!(error instanceof InputError) || error.code !== 'shared-target') throw error
    const [first, , second] = error.message.split(' ', 3)
    const last = planned.findLast(({ node }) => node.name === first || node.name === second)
    const hint = 'Give each its own target or port. If a recorded node was renamed or is gone, add --prune.'
    throw last ? new InputError(error.code, `${where(last.listed.place)}: ${error.message}`, hint) : error
  })
}
