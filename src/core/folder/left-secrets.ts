// Machines that were removed from the folder, and may still hold one of its secrets.
import { join } from 'node:path'
import * as z from 'zod/mini'
import { groupBy } from '../../lib/collections.js'
import { nodeSchema } from './config/schema.js'
import { withFolderLock } from './lock/folder-lock.js'
import type { NodeSpec } from './model.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

const LEFT_SECRETS = `${STATE}/left-secrets.json`
const VERSION = 1

/** A machine, and what it may hold. */
const machine = z.object({
  /** Its former entry, for logging in. */
  node: nodeSchema,
  pin: z.optional(z.string()),
  address: z.optional(z.string()),
  /** The key identifiers of the CAs whose key it may hold. */
  caKeys: z.array(z.string()),
  proxyPassword: z.boolean(),
})
export type SecretHolder = z.infer<typeof machine>
const schema = z.object({ machines: z.array(machine) })

export const holdsSecrets = ({ caKeys, proxyPassword }: SecretHolder): boolean => caKeys.length > 0 || proxyPassword

export function readLeftSecrets(dir: string): SecretHolder[] {
  return readStateFile(join(dir, LEFT_SECRETS), VERSION, schema, 'Restore it from git.')?.machines ?? []
}

const route = ({ via, target, port, bastion }: NodeSpec): string => [via, target, port, bastion].join()

/** Clones of one image may share a host key, so the pin alone does not identify a machine. */
export function isSameMachine(a: SecretHolder, b: SecretHolder): boolean {
  const resolvedTo = ({ node, address }: SecretHolder, other: NodeSpec): boolean =>
    address === other.target && route({ ...node, target: address }) === route(other)
  const sameRoute = route(a.node) === route(b.node) || resolvedTo(a, b.node) || resolvedTo(b, a.node)
  if (a.pin === undefined || b.pin === undefined) return sameRoute
  return a.pin === b.pin && (sameRoute || a.node.name === b.node.name || (a.address ?? false) === b.address)
}

/** Two records of the same machine share at least one of these. */
function keysOf({ node, pin, address }: SecretHolder): string[] {
  const routes = [route(node), ...(address === undefined ? [] : [route({ ...node, target: address })])]
  if (pin === undefined) return routes
  return [...routes, `${pin} ${node.name}`, ...(address === undefined ? [] : [`${pin} ${address}`])]
}

/** Finds the records of a machine without comparing it with each of thousands. */
export class MachineIndex {
  readonly #byKey: Map<string, { record: SecretHolder; position: number }[]>

  constructor(records: readonly SecretHolder[]) {
    const keyed = records.flatMap((record, position) => keysOf(record).map((key) => ({ key, record, position })))
    this.#byKey = groupBy(keyed, ({ key }) => key)
  }

  /** In their original order. */
  recordsOf(holder: SecretHolder): SecretHolder[] {
    const candidates = keysOf(holder).flatMap((key) => this.#byKey.get(key) ?? [])
    const records = new Set(candidates.sort((a, b) => a.position - b.position).map(({ record }) => record))
    return [...records].filter((each) => isSameMachine(each, holder))
  }
}

export function withoutMachines(holders: readonly SecretHolder[], unwanted: readonly SecretHolder[]): SecretHolder[] {
  const index = new MachineIndex(unwanted)
  return holders.filter((holder) => index.recordsOf(holder).length === 0)
}

/** Adds what is already recorded for the same machine. */
export function mergeWithRecorded(holder: SecretHolder, recorded: MachineIndex): SecretHolder {
  const all = [holder, ...recorded.recordsOf(holder)]
  return {
    ...holder,
    pin: all.find(({ pin }) => pin !== undefined)?.pin,
    caKeys: [...new Set(all.flatMap(({ caKeys }) => caKeys))],
    proxyPassword: all.some(({ proxyPassword }) => proxyPassword),
  }
}

/** Replaces the records of these machines. A machine that holds nothing is dropped. */
export async function recordLeftSecrets(dir: string, holders: readonly SecretHolder[]): Promise<void> {
  if (holders.length === 0) return
  await withFolderLock(dir, () => {
    const machines = [...withoutMachines(readLeftSecrets(dir), holders), ...holders.filter(holdsSecrets)]
    writeStateFile(join(dir, LEFT_SECRETS), VERSION, machines.length > 0 ? { machines } : undefined)
  })
}
