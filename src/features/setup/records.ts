// The first steps of setup and of its undo. The later ones are planned against a folder that is only in memory.
import { type ClusterApi, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { namesOf } from '../../lib/collections.js'
import { listed, plural } from '../../lib/text.js'
import { type ImportReport, importCluster } from '../nodes/index.js'
import { planFolder } from './folder-step.js'
import type { SetupOptions } from './options.js'
import type { Step } from './step.js'

/** The steps that make the folder and record the nodes. Afterwards the dry-run Context is as if they had run. */
export async function planRecords(context: Context, options: SetupOptions): Promise<Step[]> {
  const { folder, cluster, cas } = context
  const api = await cluster.connect({ anyCluster: folder.nodes.length === 0 })
  const { steps, plannedCa } = await planFolder(context, api, options)
  if (plannedCa) cas.assume(plannedCa)
  const imported = await importNodes(context, options)
  const isPinned = readClusterRecord(folder.dir) !== undefined
  if (!isPinned || changedBy(imported).length > 0) steps.push(nodesStep(api, imported, options))

  const planned = new Map(imported.planned.map(({ node }) => [node.name, node]))
  folder.assumeNodes([...folder.nodes.filter(({ name }) => !planned.has(name)), ...planned.values()])
  return steps
}

export const importNodes = (context: Context, { login, caKeyFile, settleMs }: SetupOptions): Promise<ImportReport> =>
  importCluster(context, { defaults: login, prune: false, caKeyFile, settleMs })

const changedBy = ({ planned }: ImportReport): NodeSpec[] =>
  planned.filter(({ before, changes }) => !before || changes.length > 0).map(({ node }) => node)

function nodesStep(api: ClusterApi, imported: ImportReport, options: SetupOptions): Step {
  const nodes = changedBy(imported)
  const ways = [...new Set(nodes.map(describeLogin))]
  return {
    id: 'nodes',
    title: nodes.length > 0 ? `Record ${plural(nodes.length, 'node')}` : 'Record which cluster the folder belongs to',
    details: nodes.length > 0 ? [`${listed(namesOf(nodes), 5)}, reached by ${listed(ways, 3)}`] : [],
    async apply(context) {
      // The kubeconfig may have been switched to another cluster since the plan was shown.
      await pinCluster(context.folder, api)
      return (await importNodes(context, options)).notices
    },
  }
}

function describeLogin({ via, user }: NodeSpec): string {
  if (via !== 'ssh' && via !== 'openssh') return via
  return user === undefined ? 'SSH' : `SSH as ${user}`
}
