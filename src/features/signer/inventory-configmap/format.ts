// The inventory ConfigMap: a copy of the folder's nodes. It is all that a signer in a pod knows of who owns which name.
import * as z from 'zod/mini'
import { MANAGERS, ROLES, type SanSettings } from '../../../core/folder/model.js'
import { CertletError } from '../../../lib/errors.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { readStored } from '../../../lib/kube/stored.js'
import { plural } from '../../../lib/text.js'
import { isCidr, MAX_EXTRA_SANS, normalizeName, normalizeSan } from '../../../lib/x509/names.js'

export const INVENTORY_NAME = 'certlet-nodes'
export const INVENTORY_PATH = configMapPath(KUBE_SYSTEM, INVENTORY_NAME)
export const INVENTORY_CONFIGMAP = `the ConfigMap ${KUBE_SYSTEM}/${INVENTORY_NAME}`
const KEY = 'nodes.json'
const VERSION = 2
const MAX_BYTES = 1024 * 1024 - KEY.length

type NodeLine = z.infer<ReturnType<typeof schema>>['nodes'][number]

export interface StoredNode extends Omit<NodeLine, 'targets'> {
  /** The names that the operator gave it: its name, its target and its extra SANs. */
  names: string[]
}

export interface StoredInventory {
  nodes: StoredNode[]
  sans: SanSettings
  certificateLifetimeMs?: number
}

/** A function, so that commands which never read the ConfigMap do not build it. */
function schema() {
  const name = z.string().check(z.refine((text) => normalizeName(text) === text))
  const isSan = (text: string): boolean => normalizeSan(text) === text
  const rules = z.array(z.string().check(z.refine((text) => isCidr(text) || isSan(text))))
  const globs = z.array(z.string())
  const node = z.object({
    name,
    /** The name of its Node, if the entry seems to be an alias. This rests on an address that the Node claims. */
    nodeName: z.optional(name),
    role: z._default(z.enum(ROLES), 'worker'),
    targets: z._default(z.array(name), []),
    extraSans: z._default(z.array(z.string().check(z.refine(isSan))).check(z.maxLength(MAX_EXTRA_SANS)), []),
    managedBy: z._default(z.enum(MANAGERS), 'certlet'),
  })
  return z.object({
    nodes: z.array(node),
    sans: z.object({ exclude: rules, admit: rules, excludeInterfaces: globs, admitInterfaces: globs }),
    certificateLifetimeMs: z.int().check(z.positive()),
  })
}

/** With no ConfigMap, there are no nodes. Throws an InputError if it is damaged, or of a newer format. */
export function readInventory(map: ConfigMap | undefined): StoredInventory {
  const text = map?.data?.[KEY]
  if (text === undefined)
    return { nodes: [], sans: { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [] } }
  const remedy = `Delete it, and let certlet trust apply write it again: kubectl -n ${KUBE_SYSTEM} delete configmap ${INVENTORY_NAME}`
  const stored = readStored(text, schema(), INVENTORY_CONFIGMAP, remedy, VERSION)
  const nodes = stored.nodes.map(({ targets, ...node }) => ({
    ...node,
    names: [...new Set([node.name, ...targets, ...node.extraSans])],
  }))
  return { ...stored, nodes }
}

/** Defaults are left out, to save space. */
function lineOf({ name, nodeName, role, extraSans, names, managedBy }: StoredNode): string {
  const targets = names.filter((each) => each !== name && !extraSans.includes(each))
  return JSON.stringify({
    name,
    nodeName,
    ...(role !== 'worker' && { role }),
    ...(targets.length > 0 && { targets }),
    ...(extraSans.length > 0 && { extraSans }),
    ...(managedBy !== 'certlet' && { managedBy }),
  })
}

export function writeInventory(map: ConfigMap, { nodes, ...settings }: StoredInventory): ConfigMap {
  const lines = nodes.map((node) => `\n${lineOf(node)}`).sort()
  const head = JSON.stringify({ version: VERSION, ...settings }).slice(0, -1)
  const text = `${head},"nodes":[${lines.join(',')}\n]}\n`
  if (Buffer.byteLength(text) > MAX_BYTES) {
    const cause = `the names of ${plural(lines.length, 'node')} exceed the 1 MiB that a ConfigMap holds`
    const hint = 'Keep certlet.yaml in git, as it is the only full copy. Run a signer on the folder, with --dir.'
    throw new CertletError('mirror-too-large', cause, hint)
  }
  return { ...map, data: { ...map.data, [KEY]: text } }
}
