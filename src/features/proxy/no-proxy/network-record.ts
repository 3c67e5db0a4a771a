import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { readStateFile, writeStateFile } from '../../../core/folder/storage/state-file.js'
import { isCidr, normalizeName } from '../../../lib/x509/names.js'

export const NETWORK_RECORD = `${STATE}/networks.json`
const VERSION = 1

const host = z.string().check(z.refine((text) => normalizeName(text) === text))
const ranges = z.array(z.string().check(z.refine(isCidr)))

const schema = z.object({
  version: z.literal(VERSION),
  /** That of the kube-system namespace. */
  uid: z.string(),
  endpoints: z.array(z.object({ host, port: z.int() })),
  domain: z.optional(host),
  serviceRanges: ranges,
  podRanges: ranges,
  /** The Nodes' own pod ranges, where the cluster does not say what they are cut from. They are claims. */
  podShares: ranges,
  nodes: z.array(z.object({ name: host, controlPlane: z.boolean(), addresses: z.array(host) })),
})

/** What the cluster last said of its networks, so that the nodes' NO_PROXY does not depend on who works it out. */
export type NetworkRecord = Omit<z.infer<typeof schema>, 'version'>

export function readNetworkRecord(dir: string): NetworkRecord | undefined {
  const repair = 'Restore it from git, or delete it and run: certlet proxy apply --kubeconfig FILE'
  const data = readStateFile(join(dir, NETWORK_RECORD), VERSION, schema, repair)
  if (!data) return undefined
  const { version: _, ...record } = data
  return record
}

export function writeNetworkRecord(dir: string, record: NetworkRecord): Promise<void> {
  return withFolderLock(dir, () => {
    if (!isDeepStrictEqual(readNetworkRecord(dir), record)) writeStateFile(join(dir, NETWORK_RECORD), VERSION, record)
  })
}
