import { join } from 'node:path'
import * as z from 'zod/mini'
import { isNamespace, isObjectName } from '../kube/names.js'
import { withFolderLock } from './lock.js'
import { STATE } from './log.js'
import { readStateFile, writeStateFile } from './state-file.js'

/** Where `pki push` put the CA. */
export interface SecretPlace {
  namespace: string
  name: string
  /** In the infrastructure cluster, not in the folder's own. */
  infra: boolean
}

export const SECRET_RECORD = `${STATE}/ca-secrets.json`
const VERSION = 1

const schema = z.object({
  version: z.literal(VERSION),
  secrets: z.array(
    z.object({
      namespace: z.string().check(z.refine(isNamespace)),
      name: z.string().check(z.refine(isObjectName)),
      infra: z.boolean(),
    }),
  ),
})

export const isSamePlace = (a: SecretPlace, b: SecretPlace): boolean =>
  a.namespace === b.namespace && a.name === b.name && a.infra === b.infra

export function readSecretPlaces(dir: string): SecretPlace[] {
  const repair = 'Restore it from git, or delete it and run: certlet pki push'
  return readStateFile(join(dir, SECRET_RECORD), VERSION, schema, repair)?.secrets ?? []
}

export function setSecretPlace(dir: string, place: SecretPlace, remembered: boolean): Promise<void> {
  return withFolderLock(dir, () => {
    const known = readSecretPlaces(dir)
    if (known.some((each) => isSamePlace(each, place)) === remembered) return
    const secrets = remembered ? [...known, place] : known.filter((each) => !isSamePlace(each, place))
    writeStateFile(join(dir, SECRET_RECORD), VERSION, secrets.length > 0 ? { secrets } : undefined)
  })
}
