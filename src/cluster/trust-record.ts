import { mkdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { codeOf, InputError } from '../errors.js'
import { decodeText } from '../text.js'
import { writeDurably, writeFailure } from './durable.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './format.js'
import { withFolderLock } from './lock.js'
import { STATE } from './log.js'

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
  const path = join(dir, TRUST_RECORD)
  let text: string
  try {
    text = decodeText(readFileSync(path))
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined
    throw unreadable(path, error)
  }
  if (CONFLICT_MARKER.test(text)) throw mergeConflict(path, 'Keep one side, and delete the markers.')
  const damaged = new InputError('bad-state', `${path} is damaged`, 'Delete it, and run: certlet trust apply')
  let found: { version?: unknown } | null
  try {
    found = JSON.parse(text)
  } catch {
    throw damaged
  }
  refuseNewerFormat(path, found?.version, VERSION)
  const { data } = z.safeParse(schema, found)
  if (!data) throw damaged
  return { flagPath: data.flagPath }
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
