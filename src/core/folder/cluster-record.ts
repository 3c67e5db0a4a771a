import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { isCidr } from '../../lib/x509/names.js'
import { STATE } from './storage/append-log.js'
import { writeDurably, writeFailure } from './storage/durable.js'
import { readStateFile } from './storage/state-file.js'

/** Which cluster a folder belongs to, and what the SAN policy must know of it while its API is down. */
export interface ClusterRecord {
  /** That of the kube-system namespace. */
  uid: string
  apiEndpoint: string
  serviceRanges: string[]
  /** A digest of the settings, as this folder last wrote them to the cluster's mirror. */
  mirroredSettings?: string | undefined
}

export const CLUSTER_RECORD = `${STATE}/cluster.json`
const VERSION = 1

const schema = z.object({
  version: z.literal(VERSION),
  uid: z.string().check(z.minLength(1)),
  apiEndpoint: z.string(),
  serviceRanges: z.array(z.string().check(z.refine(isCidr))),
  mirroredSettings: z.optional(z.string()),
})

export function readClusterRecord(dir: string): ClusterRecord | undefined {
  const repair = 'Restore it from git, or delete it and run: certlet node import --from-cluster'
  const data = readStateFile(join(dir, CLUSTER_RECORD), VERSION, schema, repair)
  if (!data) return undefined
  const { version: _, ...record } = data
  return record
}

/** The caller holds the folder's lock. */
export function writeClusterRecord(dir: string, record: ClusterRecord): void {
  try {
    mkdirSync(join(dir, STATE), { recursive: true })
  } catch (error) {
    throw writeFailure(join(dir, STATE), error)
  }
  writeDurably(join(dir, CLUSTER_RECORD), `${JSON.stringify({ version: VERSION, ...record }, null, 2)}\n`)
}
