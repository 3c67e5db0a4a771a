import { isDeepStrictEqual } from 'node:util'
import { readClusterRecord } from '../cluster/cluster-record.js'
import { refuseLossyRewrite } from '../cluster/config-file.js'
import { revokeCredentialsOf } from '../cluster/credentials.js'
import { KubeNodes } from '../cluster/inventory/kube-nodes.js'
import { type Fields, type Inventory, where } from '../cluster/inventory/model.js'
import { type Plan, type Planned, planImport } from '../cluster/inventory/plan.js'
import { refuseEmpty } from '../cluster/inventory/read.js'
import { recordLeftSecrets } from '../cluster/left-secrets.js'
import { hasLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import { listed, printable, quoted } from '../text.js'
import { getsCaKey } from './ca-sync.js'
import { examineUnrecorded } from './coverage.js'
import { type ClusterView, isNamed, type KubeOptions, pinCluster, viewCluster } from './kubernetes.js'
import { viewOwnCluster } from './own-cluster.js'
import { type Parting, planParting } from './prune.js'
import type { Run } from './run.js'
import { followInMirror, recallMirror, refreshMirror } from './trust/mirror.js'

export interface ImportOptions {
  /** For what neither the source nor the entry says. */
  defaults: Fields
  prune: boolean
  caKeyFile: string | undefined
}

export interface ImportReport extends Plan, Parting {
  /** Every node that has the CA key, or will get it with its next certificate. */
  caKeyNodes: string[]
  /** Known nodes whose Node names another address than their target. */
  keptTargets: { name: string; target: string; internalIp: string }[]
  notices: string[]
  /** Where the Nodes were read, if through a kubeconfig. */
  cluster?: { context: string; server: string }
}

/** Records all of the source's nodes, or none. It reaches no node. */
export async function importNodes(run: Run, source: Inventory, options: ImportOptions): Promise<ImportReport> {
  const { folder } = run
  let decided = await decide(run, folder.nodes, source, options)
  if (!isDeepStrictEqual(decided.nodes, folder.nodes)) refuseLossyRewrite(folder.dir)
  if (run.options.readOnly) return decided.report
  const seen = folder.nodes
  await folder.editNodes(async () => {
    // Another run may have recorded nodes before the lock was ours.
    if (folder.nodes !== seen) decided = await decide(run, folder.nodes, source, options)
    return decided.nodes
  })
  const { planned, pruned } = decided.report
  const gone = pruned.map(({ name }) => name)
  await recordLeftSecrets(folder.dir, decided.report.leaving)
  await Promise.all([
    revokeCredentialsOf(folder.dir, gone),
    folder.memory.forget(gone),
    ...planned.map(({ node, listed: { addresses }, before }) => {
      // The pin stays: if another machine answers at the new target, that is refused.
      const moved = before !== undefined && before.target !== node.target
      const patch = { ...(moved && { address: undefined }), ...(addresses && { nodeAddresses: addresses }) }
      return moved || addresses ? folder.memory.update(node.name, patch) : undefined
    }),
  ])
  return decided.report
}

export async function importCluster(run: Run, access: KubeOptions, options: ImportOptions): Promise<ImportReport> {
  // A folder with no nodes gets its cluster here.
  const view = await (run.folder.nodes.length === 0 ? viewCluster(run.folder, access) : viewOwnCluster(run, access))
  run.cluster?.close()
  run.cluster = view
  const { context, server } = view.client.config
  const cluster = { context, server: server.origin + server.pathname.replace(/\/$/, '') }
  const file = `context ${quoted(context)} at ${cluster.server}`
  if (isNamed(access)) refuseStrangers(run, view, file)
  const found = new KubeNodes()
  for (const node of view.nodes.values()) found.add(node, { file })
  const source = found.inventory()
  for (const name of view.misnamed)
    source.passedOver.push({ name: printable(name), reason: 'no certificate can hold its name' })
  await recogniseSigned(run, source)
  await recallMirror(run, view, source)
  const report = await importNodes(run, refuseEmpty(source, file), options)
  if (!run.options.readOnly) await pinCluster(run.folder, view)
  await refreshMirror(run, { removed: namesOfPruned(report) })
  return { ...report, cluster }
}

/** A new Node whose kubelet asks the signer would ignore a certificate that certlet installed. */
async function recogniseSigned(run: Run, source: Inventory): Promise<void> {
  const { signed, unseenNodes } = await examineUnrecorded(run)
  const names = new Set([...signed.map(({ name }) => name), ...unseenNodes])
  for (const { name, fields } of source.nodes) if (names.has(name)) fields.managedBy = 'signer'
  if (names.size > 0) source.notices.push(`the signer serves ${listed([...names])}, and goes on doing so`)
}

export async function importFile(run: Run, source: Inventory, options: ImportOptions): Promise<ImportReport> {
  const report = await importNodes(run, source, options)
  await followInMirror(run, {}, namesOfPruned(report))
  return report
}

const namesOfPruned = ({ pruned }: ImportReport): string[] => pruned.map(({ name }) => name)

/** A flag can name the wrong file too. */
function refuseStrangers(run: Run, view: ClusterView, source: string): void {
  const { nodes, dir } = run.folder
  if (nodes.length === 0 || readClusterRecord(dir)) return
  const addresses = new Set([...view.nodes.values()].flatMap((node) => node.addresses))
  if (nodes.some((node) => view.nodes.has(node.name) || run.addressesOf(node).some((each) => addresses.has(each))))
    return
  throw new InputError(
    'other-cluster',
    `${source} may be another cluster: no Node there has the name or address of ${listed(nodes.map(({ name }) => name))}`,
    'Choose this cluster with --kubeconfig or --context. If it is the right one, first record one of its nodes with certlet node import FILE.',
  )
}

async function decide(
  run: Run,
  recorded: readonly NodeSpec[],
  source: Inventory,
  { defaults, prune, caKeyFile }: ImportOptions,
): Promise<{ nodes: NodeSpec[]; report: ImportReport }> {
  const plan = planImport(recorded, source, defaults, run.folder.dir, (node) => run.addressesOf(node), prune)
  const parting = await planParting(run, plan, prune, caKeyFile)
  const byName = new Map(recorded.map((node) => [node.name, node]))
  for (const { name } of parting.pruned) byName.delete(name)
  for (const { node } of plan.planned) byName.set(node.name, node)
  const nodes = [...byName.values()]
  await refuseSharedTargets(run, plan.planned, nodes)

  const caKeyNodes = nodes
    .filter((node) => (hasLogin(node) ? getsCaKey(run, node) : run.folder.memory.get(node.name).holdsCaKey))
    .map(({ name }) => name)
  const keptTargets = plan.planned.flatMap(({ node: { name, target }, listed }) => {
    const internalIp = listed.addresses && listed.fields.target
    const agrees = internalIp === target || internalIp === run.folder.memory.get(name).address
    return internalIp === undefined || agrees ? [] : [{ name, target, internalIp }]
  })
  return { nodes, report: { ...plan, ...parting, caKeyNodes, keptTargets, notices: source.notices } }
}

async function refuseSharedTargets(run: Run, planned: readonly Planned[], all: readonly NodeSpec[]): Promise<void> {
  try {
    await run.refuseSharedTargets(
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
