import { join } from 'node:path'
import * as z from 'zod/mini'
import { isCidr } from '../../lib/x509/names.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

export const CLUSTER_RECORD = `${STATE}/cluster.json`
const VERSION = 1

const schema = z.object({
  /** The UID of the kube-system namespace. */
  uid: z.string().check(z.minLength(1)),
  apiEndpoint: z.string(),
  serviceRanges: z.array(z.string().check(z.refine(isCidr))),
  /** A digest of the settings that this folder last wrote to the inventory ConfigMap. */
  mirroredSettings: z.optional(z.string()),
})

/** Which cluster a folder belongs to, and what the SAN policy needs to know while that cluster's API is down. */
export type ClusterRecord = z.infer<typeof schema>

export function readClusterRecord(dir: string): ClusterRecord | undefined {
  const repair = 'Restore it from git, or delete it and run: certlet node import --from-cluster'
  return readStateFile(join(dir, CLUSTER_RECORD), VERSION, schema, repair)
}

/** The caller holds the folder's lock. */
export function writeClusterRecord(dir: string, record: ClusterRecord): void {
  writeStateFile(join(dir, CLUSTER_RECORD), VERSION, record)
}
