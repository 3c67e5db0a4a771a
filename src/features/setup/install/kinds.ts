// Where an object is in the API, and whose it is.

import type { KubeClient } from '../../../lib/kube/client.js'
import type { Permission } from '../../../lib/kube/cluster.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import { type KubeObject, managerOf } from '../../../lib/kube/object.js'
import { MANAGED_BY, MANAGER } from './names.js'

export interface Manifest extends KubeObject {
  apiVersion: string
  kind: string
  [field: string]: unknown
}

/** Right for every kind that `setup` makes. */
const resourceOf = ({ kind }: Manifest): string => `${kind.toLowerCase()}s`

export const apiRoot = (apiVersion: string): string => (apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`)

export function pathOf(object: Manifest): string {
  const { name, namespace } = object.metadata
  return `${apiRoot(object.apiVersion)}${namespace ? `/namespaces/${namespace}` : ''}/${resourceOf(object)}/${name}`
}

export function describeObject({ kind, metadata: { name, namespace } }: KubeObject): string {
  return `the ${kind} ${namespace ? `${namespace}/` : ''}${name}`
}

export function permissionOn(verb: string, object: Manifest): Permission {
  const { apiVersion, metadata } = object
  const group = apiVersion.includes('/') ? apiVersion.replace(/\/.*/, '') : ''
  return { verb, group, resource: resourceOf(object), ...(metadata.namespace && { namespace: metadata.namespace }) }
}

export const hasSetupLabel = ({ metadata }: KubeObject): boolean => metadata.labels?.[MANAGED_BY] === MANAGER

/** An object keeps the label when someone applies their own version over it, and from then on it is theirs. */
export function isFromSetup(object: KubeObject): boolean {
  const isApplied = object.metadata.annotations?.['kubectl.kubernetes.io/last-applied-configuration'] !== undefined
  return hasSetupLabel(object) && (object.kind === 'Namespace' || (!isApplied && managerOf(object) === undefined))
}

/** Succeeds if the object is gone already. */
export async function deleteObject(client: KubeClient, path: string, uid?: string): Promise<void> {
  await client.delete(path, { uid }).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw error
  })
}
