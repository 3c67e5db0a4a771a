import { join } from 'node:path'
import * as z from 'zod/mini'
import { isNamespace, isObjectName } from '../../lib/kube/names.js'
import { withFolderLock } from './lock/folder-lock.js'
import { STATE } from './storage/append-log.js'
import { readStateFile, writeStateFile } from './storage/state-file.js'

const SECRET_RECORD = `${STATE}/ca-secrets.json`
const VERSION = 1

/** A Secret to which `pki push` wrote the CA. */
const location = z.object({
  namespace: z.string().check(z.refine(isNamespace)),
  name: z.string().check(z.refine(isObjectName)),
  /** Whether it is in KubeVirt's infrastructure cluster, not in the folder's own. */
  infra: z.boolean(),
})
export type CaSecretLocation = z.infer<typeof location>
const schema = z.object({ secrets: z.array(location) })

export const isSameLocation = (a: CaSecretLocation, b: CaSecretLocation): boolean =>
  a.namespace === b.namespace && a.name === b.name && a.infra === b.infra

export function readCaSecretLocations(dir: string): CaSecretLocation[] {
  const repair = 'Restore it from git, or delete it and run: certlet pki push'
  return readStateFile(join(dir, SECRET_RECORD), VERSION, schema, repair)?.secrets ?? []
}

export function recordCaSecretLocation(dir: string, location: CaSecretLocation, exists: boolean): Promise<void> {
  return withFolderLock(dir, () => {
    const known = readCaSecretLocations(dir)
    if (known.some((each) => isSameLocation(each, location)) === exists) return
    const secrets = exists ? [...known, location] : known.filter((each) => !isSameLocation(each, location))
    writeStateFile(join(dir, SECRET_RECORD), VERSION, secrets.length > 0 ? { secrets } : undefined)
  })
}
