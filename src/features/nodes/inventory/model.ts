import type { NodeSpec } from '../../../core/folder/model.js'
import { InputError } from '../../../lib/errors.js'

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
