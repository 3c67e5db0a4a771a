import { join } from 'node:path'
import * as z from 'zod/mini'
import { type Certificate, holdsCertificates, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { withFolderLock } from './lock/folder-lock.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

/**
 * Records that API servers may be verifying kubelets. What is needed to undo that is on the nodes and in the cluster.
 */
interface TrustRecord {
  /** The path of the bundle in the API servers' flag. */
  flagPath: string
  /** CAs that clients trust besides the bundle, because kube-controller-manager signs for some kubelets. */
  clusterCas?: readonly Certificate[] | undefined
}

const TRUST_RECORD = `${STATE}/trust.json`
const VERSION = 2

const schema = z.object({
  flagPath: z.string().check(z.minLength(1)),
  clusterCa: z.optional(z.string().check(z.refine(holdsCertificates))),
})

/** Undefined unless trust is applied, wholly or in part. */
export function readTrustRecord(dir: string): TrustRecord | undefined {
  const data = readStateFile(join(dir, TRUST_RECORD), VERSION, schema, 'Delete it, and run: certlet trust apply')
  return data && { flagPath: data.flagPath, ...(data.clusterCa && { clusterCas: parseCertificates(data.clusterCa) }) }
}

/** Removes the file if `record` is undefined. */
export function writeTrustRecord(dir: string, record: TrustRecord | undefined): Promise<void> {
  const clusterCa = toPem(record?.clusterCas ?? []) || undefined
  // A release that reads only version 1 would drop the cluster CA from the API servers, so it must refuse this record.
  const version = clusterCa ? VERSION : 1
  const fields = record && { flagPath: record.flagPath, clusterCa }
  return withFolderLock(dir, () => writeStateFile(join(dir, TRUST_RECORD), version, fields))
}
