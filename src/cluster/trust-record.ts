import { mkdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { writeDurably, writeFailure } from './durable.js'
import { withFolderLock } from './lock.js'
import { STATE } from './log.js'
import { readStateFile } from './state-file.js'

/** Says that API servers may verify kubelets. What undoing that takes is on the nodes and in the cluster. */
export interface TrustRecord {
  /** The bundle, as the API servers' flag names it. */
  flagPath: string
}

export const TRUST_RECORD = `${STATE}/trust.json`
const VERSION = 1

const schema = z.object({ version: z.literal(VERSION), flagPath: z.string().check(z.minLength(1)) })

/** Undefined unless trust is applied, wholly or in part. */
export function readTrustRecord(dir: string): TrustRecord | undefined {
  const data = readStateFile(join(dir, TRUST_RECORD), VERSION, schema, 'Delete it, and run: certlet trust apply')
  return data && { flagPath: data.flagPath }
}

/** With no record, removes the file. */
export function writeTrustRecord(dir: string, record: TrustRecord | undefined): Promise<void> {
  const path = join(dir, TRUST_RECORD)
  return withFolderLock(dir, () => {
    try {
      if (!record) return rmSync(path, { force: true })
      mkdirSync(join(dir, STATE), { recursive: true })
      writeDurably(path, `${JSON.stringify({ version: VERSION, ...record }, null, 2)}\n`)
    } catch (error) {
      throw writeFailure(path, error)
    }
  })
}
