// What only the operator knows of the nodes is mirrored in the cluster, so that it outlives the folder.
import * as z from 'zod/mini'
import { findAliases } from '../../cluster/aliases.js'
import { readClusterRecord } from '../../cluster/cluster-record.js'
import type { Inventory } from '../../cluster/inventory/model.js'
import { MANAGERS, ROLES } from '../../cluster/model.js'
import { SECOND } from '../../duration.js'
import { asCertletError, CertletError } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { type ConfigMap, configMapPath, newConfigMap, SYSTEM } from '../../kube/object.js'
import { listed, plural } from '../../text.js'
import { MAX_EXTRA_SANS, normalizeName, normalizeSan } from '../../x509/names.js'
import type { ClusterView } from '../kubernetes.js'
import type { Run } from '../run.js'
import { readStored } from './before.js'
import { type ClusterPlan, nothing, planEdit } from './step.js'

const NAME = 'certlet-nodes'
const KEY = 'nodes.json'
const PATH = configMapPath(SYSTEM, NAME)
const WHERE = `the ConfigMap ${SYSTEM}/${NAME}`
const MAX_BYTES = 1024 * 1024 - KEY.length
/** A rotation must not hang at its end on an API that has died meanwhile. */
const BRIEF = 4 * SECOND

const entryShape = () =>
  z.object({
    name: z.string().check(z.refine((name) => normalizeName(name) === name)),
    role: z.enum(ROLES),
    extraSans: z
      .array(z.string().check(z.refine((san) => normalizeSan(san) === san)))
      .check(z.maxLength(MAX_EXTRA_SANS)),
    managedBy: z.optional(z.enum(MANAGERS)),
  })
type Entry = z.infer<ReturnType<typeof entryShape>>

function entriesOf(map: ConfigMap | undefined): Entry[] {
  const text = map?.data?.[KEY]
  const remedy = `Delete it, and let certlet trust apply write it anew: kubectl -n ${SYSTEM} delete configmap ${NAME}`
  return text === undefined ? [] : readStored(text, z.object({ nodes: z.array(entryShape()) }), WHERE, remedy).nodes
}

/** The folder's nodes, each under the name of its Node. */
function recorded(run: Run, view: ClusterView): Map<string, Entry> {
  const aliases = findAliases(run.folder.nodes, [...view.nodes.values()], (node) => run.addressesOf(node))
  const realNames = new Map([...aliases].map(([real, { name }]) => [name, real]))
  const entries = run.folder.nodes.map(({ name, role, extraSans, managedBy }) => ({
    name: realNames.get(name) ?? name,
    role,
    extraSans,
    managedBy,
  }))
  return new Map(entries.map((entry) => [entry.name, entry]))
}

function mirrored(run: Run, view: ClusterView, map = newConfigMap(SYSTEM, NAME)): ConfigMap {
  const own = recorded(run, view)
  const worthSaying = ({ name, role, extraSans, managedBy }: Entry): boolean =>
    role !== 'worker' || extraSans.length > 0 || managedBy !== undefined || view.nodes.get(name)?.controlPlane === true
  // A folder that knows only some of the nodes must not erase what is known of the rest.
  const others = entriesOf(map).filter(({ name }) => !own.has(name) && view.nodes.has(name))
  const lines = [...others, ...[...own.values()].filter(worthSaying)].map((entry) => `\n${JSON.stringify(entry)}`)
  const text = `{"version":1,"nodes":[${lines.sort().join(',')}\n]}\n`
  if (Buffer.byteLength(text) > MAX_BYTES) {
    const cause = `the roles and extra SANs of ${plural(lines.length, 'node')} pass the 1 MiB that a ConfigMap holds`
    throw new CertletError('mirror-too-large', cause, 'Keep certlet.yaml in git: it is their only whole copy.')
  }
  return { ...map, data: { ...map.data, [KEY]: text } }
}

function notMirrored(error: unknown): string {
  const { message, hint } = asCertletError(error)
  return `${WHERE} was not updated: ${message}. ${hint}`
}

export async function planMirror(run: Run, view: ClusterView): Promise<ClusterPlan> {
  const current = await view.client.find<ConfigMap>(PATH)
  const edit = (map: ConfigMap | undefined) => mirrored(run, view, map)
  const title = `mirror roles and extra SANs to ${WHERE}`
  return planEdit(view.client, { title, path: PATH, current, edit }).catch((error) => nothing(notMirrored(error)))
}

export async function planUnmirror(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find(PATH)
  return planEdit(client, { title: `delete ${WHERE}`, path: PATH, current, edit: () => undefined })
}

/** Updates the mirror if there is one. A failure is a warning. */
export async function refreshMirror(run: Run): Promise<void> {
  const { cluster: view, options } = run
  // With no pin, the cluster may be another folder's.
  if (!view || options.readOnly || !readClusterRecord(run.folder.dir)) return
  let exists = false
  const edit = (map: ConfigMap | undefined) => {
    exists = map !== undefined
    return map && mirrored(run, view, map)
  }
  await view.client.edit(PATH, edit, { timeoutMs: Math.min(options.timeoutMs, BRIEF) }).catch((error) => {
    if (exists) options.progress.warn(notMirrored(error))
  })
}

/** Fills in the nodes of `source` that the folder does not have yet. For the others, the folder is the truth. */
export async function recallMirror(run: Run, view: ClusterView, source: Inventory): Promise<void> {
  const known = recorded(run, view)
  const fresh = source.nodes.filter(({ name }) => !known.has(name))
  if (fresh.length === 0) return
  const map = await view.client.find<ConfigMap>(PATH).catch((error) => {
    if (asCertletError(error).code !== 'api-forbidden') throw error
    source.notices.push(`this user may not read ${WHERE}, so no roles or extra SANs were taken from it`)
    return undefined
  })
  const entries = new Map(entriesOf(map).map((entry) => [entry.name, entry]))
  const recalled: string[] = []
  for (const { name, fields } of fresh) {
    const entry = entries.get(name)
    if (!entry || fields.target === undefined) continue
    Object.assign(
      fields,
      { role: entry.role, extraSans: entry.extraSans },
      entry.managedBy && { managedBy: entry.managedBy },
    )
    recalled.push(name)
  }
  if (recalled.length > 0) source.notices.push(`the roles and extra SANs of ${listed(recalled)} come from ${WHERE}`)
}
