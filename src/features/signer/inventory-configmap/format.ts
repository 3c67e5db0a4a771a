// The ConfigMap that mirrors the inventory. A signer in a pod has nothing else to tell it who holds which name.
import * as z from 'zod/mini'
import { MANAGERS, type Manager, ROLES, type Role, type SanSettings } from '../../../core/folder/model.js'
import { CertletError } from '../../../lib/errors.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { readStored } from '../../../lib/kube/stored.js'
import { plural } from '../../../lib/text.js'
import { isCidr, MAX_EXTRA_SANS, normalizeName, normalizeSan } from '../../../lib/x509/names.js'

export const MIRROR_NAME = 'certlet-nodes'
export const MIRROR_PATH = configMapPath(KUBE_SYSTEM, MIRROR_NAME)
export const MIRROR = `the ConfigMap ${KUBE_SYSTEM}/${MIRROR_NAME}`
const KEY = 'nodes.json'
const VERSION = 2
const MAX_BYTES = 1024 * 1024 - KEY.length

export interface MirroredNode {
  name: string
  role: Role
  extraSans: string[]
  /** The operator's word: its name, its target and its extra SANs. */
  names: string[]
  managedBy: Manager
  /** The name of its Node, where the entry seems to be an alias. That rests on an address that the Node claims. */
  nodeName?: string | undefined
}

export interface Mirror {
  nodes: MirroredNode[]
  sans: SanSettings
  certificateLifetimeMs?: number
}

/** Reads version 1 too, which had no targets or settings, and left plain workers out. */
function shape() {
  const name = z.string().check(z.refine((text) => normalizeName(text) === text))
  const isSan = (text: string): boolean => normalizeSan(text) === text
  const rules = z.array(z.string().check(z.refine((text) => isCidr(text) || isSan(text))))
  const globs = z.array(z.string())
  const node = z.object({
    name,
    nodeName: z.optional(name),
    role: z.optional(z.enum(ROLES)),
    targets: z.optional(z.array(name)),
    extraSans: z.optional(z.array(z.string().check(z.refine(isSan))).check(z.maxLength(MAX_EXTRA_SANS))),
    managedBy: z.optional(z.enum(MANAGERS)),
  })
  return z.object({
    nodes: z.array(node),
    sans: z.optional(z.object({ exclude: rules, admit: rules, excludeInterfaces: globs, admitInterfaces: globs })),
    certificateLifetimeMs: z.optional(z.int().check(z.positive())),
  })
}

/** With no ConfigMap, there are no nodes. Throws an InputError if it is damaged, or of a newer format. */
export function readMirror(map: ConfigMap | undefined): Mirror {
  const text = map?.data?.[KEY]
  const remedy = `Delete it, and let certlet trust apply write it anew: kubectl -n ${KUBE_SYSTEM} delete configmap ${MIRROR_NAME}`
  const stored = text === undefined ? undefined : readStored(text, shape(), MIRROR, remedy, VERSION)
  const nodes = (stored?.nodes ?? []).map(
    ({ role = 'worker', targets = [], extraSans = [], managedBy = 'certlet', ...rest }): MirroredNode => ({
      ...rest,
      role,
      extraSans,
      names: [...new Set([rest.name, ...targets, ...extraSans])],
      managedBy,
    }),
  )
  return {
    nodes,
    sans: stored?.sans ?? { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [] },
    ...(stored?.certificateLifetimeMs && { certificateLifetimeMs: stored.certificateLifetimeMs }),
  }
}

/** Defaults are left out, for room. */
function lineOf({ name, nodeName, role, extraSans, names, managedBy }: MirroredNode): string {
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

export function writeMirror(map: ConfigMap, { nodes, ...settings }: Mirror): ConfigMap {
  const lines = nodes.map((node) => `\n${lineOf(node)}`).sort()
  const head = JSON.stringify({ version: VERSION, ...settings }).slice(0, -1)
  const text = `${head},"nodes":[${lines.join(',')}\n]}\n`
  if (Buffer.byteLength(text) > MAX_BYTES) {
    const cause = `the names of ${plural(lines.length, 'node')} pass the 1 MiB that a ConfigMap holds`
    const hint = 'Keep certlet.yaml in git: it is their only whole copy. A signer needs the folder: --dir.'
    throw new CertletError('mirror-too-large', cause, hint)
  }
  return { ...map, data: { ...map.data, [KEY]: text } }
}
