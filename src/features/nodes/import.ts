import { isDeepStrictEqual } from 'node:util'
import {
  type ClusterApi,
  isNamed,
  type KubeOptions,
  openClusterApi,
  pinCluster,
} from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { openOwnCluster } from '../../core/context/own-cluster.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { revokeCredentialsOf } from '../../core/folder/credentials.js'
import { recordLeftSecrets } from '../../core/folder/left-secrets.js'
import { hasLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { InputError } from '../../lib/errors.js'
import { listed, printable, quoted } from '../../lib/text.js'
import { checkUnrecordedNodes, getsCaKey } from '../kubelet-certs/index.js'
import {
  connectAndRefreshInventoryConfigMap,
  fillFromInventoryConfigMap,
  refreshInventoryConfigMap,
} from '../signer/index.js'
import { KubeNodes } from './inventory/kube-nodes.js'
import { type Fields, type Inventory, where } from './inventory/model.js'
import { type ImportPlan, type PlannedNode, planImport } from './inventory/plan.js'
import { refuseEmpty } from './inventory/read.js'
import { type Parting, planParting } from './prune.js'

export interface ImportOptions {
  /** For what neither the source nor the entry says. */
  defaults: Fields
  prune: boolean
  caKeyFile: string | undefined
}

export interface ImportReport extends ImportPlan, Parting {
  /** Every node that has the CA key, or will get it with its next certificate. */
  caKeyNodes: string[]
  /** Known nodes whose Node names another address than their target. */
  keptTargets: { name: string; target: string; internalIp: string }[]
  notices: string[]
  /** Where the Nodes were read, if through a kubeconfig. */
  cluster?: { context: string; server: string }
}

/** Records all of the source's nodes, or none. It reaches no node. */
export async function importNodes(context: Context, source: Inventory, options: ImportOptions): Promise<ImportReport> {
  const { folder } = context
  let decided = await decide(context, folder.nodes, source, options)
  if (!isDeepStrictEqual(decided.nodes, folder.nodes)) refuseLossyRewrite(folder.dir)
  if (context.dryRun) return decided.report
  const seen = folder.nodes
  await folder.editNodes(async () => {
    // Another run may have recorded nodes before the lock was ours.
    if (folder.nodes !== seen) decided = await decide(context, folder.nodes, source, options)
    return decided.nodes
  })
  const { planned, pruned } = decided.report
  const gone = pruned.map(({ name }) => name)
  await recordLeftSecrets(folder.dir, decided.report.leaving)
  await Promise.all([
    revokeCredentialsOf(folder.dir, gone),
    folder.state.forget(gone),
    ...planned.map(({ node, listed: { addresses }, before }) => {
      // The pin stays: if another machine answers at the new target, that is refused.
      const moved = before !== undefined && before.target !== node.target
      const patch = { ...(moved && { address: undefined }), ...(addresses && { nodeAddresses: addresses }) }
      return moved || addresses ? folder.state.update(node.name, patch) : undefined
    }),
  ])
  return decided.report
}

export async function importCluster(
  context: Context,
  access: KubeOptions,
  options: ImportOptions,
): Promise<ImportReport> {
  // A folder with no nodes gets its cluster here.
  const view = await (context.folder.nodes.length === 0
    ? openClusterApi(context.folder, access)
    : openOwnCluster(context, access))
  context.cluster.use(view)
  const { context: kubeContext, server } = view.client.config
  const cluster = { context: kubeContext, server: server.origin + server.pathname.replace(/\/$/, '') }
  const file = `context ${quoted(kubeContext)} at ${cluster.server}`
  if (isNamed(access)) refuseStrangers(context, view, file)
  const found = new KubeNodes()
  for (const node of view.nodes.values()) found.add(node, { file })
  const source = found.inventory()
  for (const name of view.misnamed)
    source.passedOver.push({ name: printable(name), reason: 'no certificate can hold its name' })
  await recogniseSigned(context, source)
  await fillFromInventoryConfigMap(context, view, source)
  const report = await importNodes(context, refuseEmpty(source, file), options)
  if (!context.dryRun) await pinCluster(context.folder, view)
  await refreshInventoryConfigMap(context, { removed: namesOfPruned(report) })
  return { ...report, cluster }
}

/** A new Node whose kubelet asks the signer would ignore a certificate that certlet installed. */
async function recogniseSigned(context: Context, source: Inventory): Promise<void> {
  const { signed, unseenNodes } = await checkUnrecordedNodes(context)
  const names = new Set([...signed.map(({ name }) => name), ...unseenNodes])
  for (const { name, fields } of source.nodes) if (names.has(name)) fields.managedBy = 'signer'
  if (names.size > 0) source.notices.push(`the signer serves ${listed([...names])}, and goes on doing so`)
}

export async function importFile(context: Context, source: Inventory, options: ImportOptions): Promise<ImportReport> {
  const report = await importNodes(context, source, options)
  await connectAndRefreshInventoryConfigMap(context, {}, namesOfPruned(report))
  return report
}

const namesOfPruned = ({ pruned }: ImportReport): string[] => pruned.map(({ name }) => name)

/** A flag can name the wrong file too. */
function refuseStrangers(context: Context, view: ClusterApi, source: string): void {
  const { nodes, dir } = context.folder
  if (nodes.length === 0 || readClusterRecord(dir)) return
  const addresses = new Set([...view.nodes.values()].flatMap((node) => node.addresses))
  if (
    nodes.some(
      (node) => view.nodes.has(node.name) || context.folder.addressesOf(node).some((each) => addresses.has(each)),
    )
  )
    return
  throw new InputError(
    'other-cluster',
    `${source} may be another cluster: no Node there has the name or address of ${listed(nodes.map(({ name }) => name))}`,
    'Choose this cluster with --kubeconfig or --context. If it is the right one, first record one of its nodes with certlet node import FILE.',
  )
}

async function decide(
  context: Context,
  recorded: readonly NodeSpec[],
  source: Inventory,
  { defaults, prune, caKeyFile }: ImportOptions,
): Promise<{ nodes: NodeSpec[]; report: ImportReport }> {
  const plan = planImport(
    recorded,
    source,
    defaults,
    context.folder.dir,
    (node) => context.folder.addressesOf(node),
    prune,
  )
  const parting = await planParting(context, plan, prune, caKeyFile)
  const byName = new Map(recorded.map((node) => [node.name, node]))
  for (const { name } of parting.pruned) byName.delete(name)
  for (const { node } of plan.planned) byName.set(node.name, node)
  const nodes = [...byName.values()]
  await refuseSharedTargets(context, plan.planned, nodes)

  const caKeyNodes = nodes
    .filter((node) => (hasLogin(node) ? getsCaKey(context, node) : context.folder.state.get(node.name).holdsCaKey))
    .map(({ name }) => name)
  const keptTargets = plan.planned.flatMap(({ node: { name, target }, listed }) => {
    const internalIp = listed.addresses && listed.fields.target
    const agrees = internalIp === target || internalIp === context.folder.state.get(name).address
    return internalIp === undefined || agrees ? [] : [{ name, target, internalIp }]
  })
  return { nodes, report: { ...plan, ...parting, caKeyNodes, keptTargets, notices: source.notices } }
}

async function refuseSharedTargets(
  context: Context,
  planned: readonly PlannedNode[],
  all: readonly NodeSpec[],
): Promise<void> {
  try {
    await context.connections.refuseSharedTargets(
      planned.map(({ node }) => node),
      all,
    )
  } catch (error) {
    if (!(error instanceof InputError) || error.code !== 'shared-target') throw error
    const words = error.message.split(' ', 3)
    const last = planned.findLast(({ node }) => node.name === words[0] || node.name === words[2])
    const hint = 'Give each its own target or port. If a recorded node was renamed or is gone, add --prune.'
    throw last ? new InputError(error.code, `${where(last.listed.place)}: ${error.message}`, hint) : error
  }
}
