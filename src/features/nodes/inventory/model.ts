import type { NodeSpec } from '../../../core/folder/model.js'
import { InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'

export const FORMATS = ['ini', 'yaml', 'json', 'csv', 'list'] as const
export type Format = (typeof FORMATS)[number]

const MAX_HOSTS = 50_000

/** A file, and the line if it is known. */
export interface SourceLocation {
  file: string
  line?: number | undefined
}

export type Fields = Partial<Omit<NodeSpec, 'name'>>

/** One node, as a source lists it. */
export interface ListedNode {
  name: string
  place: SourceLocation
  /** Only the fields that the source gives, validated. */
  fields: Fields
  /** Set for a Kubernetes Node. Its kubelet reports its addresses and target, so they are not trusted. */
  addresses?: string[]
}

export interface ReadOptions {
  /** Detected if left out. */
  format?: Format | undefined
  /** The values of the flags. They replace a value that only Ansible can evaluate. */
  defaults?: Fields
  /** The inventory's folder, where Ansible's host_vars and group_vars are looked for. */
  dir?: string
}

export interface Inventory {
  nodes: ListedNode[]
  /** `mayBeNode` keeps a recorded node of that name from being pruned. */
  passedOver: { name: string; reason: string; mayBeNode?: boolean }[]
  notices: string[]
}

export function where({ file, line }: SourceLocation): string {
  return line === undefined ? file : `${file}, line ${line}`
}

/** An inventory may hold passwords, so `cause` must quote only values that certlet would record. */
export function refusal(place: SourceLocation, cause: string, hint: string): InputError {
  return new InputError('bad-inventory', `${where(place)}: ${cause}`, hint)
}

export function tooLarge(place: SourceLocation, cause: string, hint = 'Import it in parts.'): InputError {
  return new InputError('inventory-too-large', `${where(place)}: ${cause}`, hint)
}

export function refuseTooManyHosts(count: number, place: SourceLocation): void {
  if (count > MAX_HOSTS)
    throw tooLarge(place, 'there are more than 50,000 hosts', 'Check the ranges, or give each cluster its own folder.')
}

/** Adds the location to an InputError that `check` throws. */
export function atPlace<T>(place: SourceLocation, check: () => T): T {
  try {
    return check()
  } catch (error) {
    throw error instanceof InputError ? refusal(place, error.message, error.hint) : error
  }
}

/** Collects nodes by name. A node may be listed again if the listings agree. */
export class NodeSet {
  readonly #byName = new Map<string, ListedNode>()

  add(node: ListedNode): void {
    const first = this.#byName.get(node.name)
    this.#byName.set(node.name, first ? merged(first, node) : node)
    refuseTooManyHosts(this.#byName.size, node.place)
  }

  inventory({ passedOver = [], notices = [] }: Partial<Inventory> = {}): Inventory {
    return { nodes: [...this.#byName.values()], passedOver, notices }
  }
}

function merged(first: ListedNode, again: ListedNode): ListedNode {
  const { extraSans, ...rest } = again.fields
  for (const [field, value] of Object.entries(rest)) {
    const earlier = first.fields[field as keyof Fields]
    const comparable = (text: unknown) => (field === 'target' ? String(text).toLowerCase() : String(text))
    if (earlier === undefined || value === undefined || comparable(earlier) === comparable(value)) continue
    const other = `${quoted(String(earlier))} in ${where(first.place)}`
    const cause = `${again.name} has the ${field} ${quoted(String(value))} here, and ${other}`
    throw refusal(again.place, cause, 'Keep one of the two, or rename a node. Case does not count in a name.')
  }
  const fields = { ...again.fields, ...first.fields }
  if (extraSans) fields.extraSans = [...new Set([...(first.fields.extraSans ?? []), ...extraSans])]
  return { ...first, fields }
}
