import { mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { codeOf, InputError } from '../errors.js'
import { decodeText } from '../text.js'
import { isCidr } from '../x509/names.js'
import { writeDurably, writeFailure } from './durable.js'
import { CONFLICT_MARKER, mergeConflict, refuseNewerFormat, unreadable } from './format.js'
import { STATE } from './log.js'

/** Which cluster a folder belongs to, and what the SAN policy must know of it while its API is down. */
export interface ClusterRecord {
  /** That of the kube-system namespace. */
  uid: string
  apiEndpoint: string
  serviceRanges: string[]
}

export const CLUSTER_RECORD = `${STATE}/cluster.json`
const VERSION = 1

const schema = z.object({
  version: z.literal(VERSION),
  uid: z.string().check(z.minLength(1)),
  apiEndpoint: z.string(),
  serviceRanges: z.array(z.string().check(z.refine(isCidr))),
})

export function readClusterRecord(dir: string): ClusterRecord | undefined {
  const path = join(dir, CLUSTER_RECORD)
  let text: string
  try {
    text = decodeText(readFileSync(path))
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined
    throw unreadable(path, error)
  }
  if (CONFLICT_MARKER.test(text)) throw mergeConflict(path, 'Keep one side, and delete the markers.')
  const found = parseJson(text)
  refuseNewerFormat(path, found?.version, VERSION)
  const { data } = z.safeParse(schema, found)
  if (data) return { uid: data.uid, apiEndpoint: data.apiEndpoint, serviceRanges: data.serviceRanges }
  const hint = 'Restore it from git, or delete it and run: certlet node import --from-cluster'
  throw new InputError('bad-state', `${path} is damaged`, hint)
}

function parseJson(text: string): { version?: unknown } | null {
  try {
    return JSON.parse(text)
  } catch {
    return null
  }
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
