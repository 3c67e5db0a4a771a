import { mkdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { type Certificate, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { withFolderLock } from './lock/folder-lock.js'
import { STATE } from './storage/append-log.js'
import { writeDurably, writeFailure } from './storage/durable.js'
import { readStateFile } from './storage/state-file.js'

/** Says that API servers may verify kubelets. What undoing that takes is on the nodes and in the cluster. */
export interface TrustRecord {
  /** The bundle, as the API servers' flag names it. */
  flagPath: string
  /** What clients trust besides the bundle, since kube-controller-manager signs for some kubelets. */
  clusterCas?: readonly Certificate[] | undefined
}

export const TRUST_RECORD = `${STATE}/trust.json`
const VERSION = 2

const schema = z.object({
  version: z.literal([1, VERSION]),
  flagPath: z.string().check(z.minLength(1)),
  clusterCa: z.optional(z.string().check(z.refine(holdsCertificates))),
})

function holdsCertificates(pem: string): boolean {
  try {
    return parseCertificates(pem).length > 0
  } catch {
    return false
  }
}

/** A release that knows no cluster CA would drop it from the API servers, so it must refuse a record that has one. */
function stored({ flagPath, clusterCas = [] }: TrustRecord): object {
  return clusterCas.length > 0 ? { version: VERSION, flagPath, clusterCa: toPem(clusterCas) } : { version: 1, flagPath }
}

/** Undefined unless trust is applied, wholly or in part. */
export function readTrustRecord(dir: string): TrustRecord | undefined {
  const data = readStateFile(join(dir, TRUST_RECORD), VERSION, schema, 'Delete it, and run: certlet trust apply')
  return data && { flagPath: data.flagPath, ...(data.clusterCa && { clusterCas: parseCertificates(data.clusterCa) }) }
}

/** With no record, removes the file. */
export function writeTrustRecord(dir: string, record: TrustRecord | undefined): Promise<void> {
  const path = join(dir, TRUST_RECORD)
  return withFolderLock(dir, () => {
    try {
      if (!record) return rmSync(path, { force: true })
      mkdirSync(join(dir, STATE), { recursive: true })
      writeDurably(path, `${JSON.stringify(stored(record), null, 2)}\n`)
    } catch (error) {
      throw writeFailure(path, error)
    }
  })
}
