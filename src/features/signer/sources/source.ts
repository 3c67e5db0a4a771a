import { errorFields, type Log } from '../../../core/service/log.js'
import type { Signing } from '../../../core/service/own-certificate.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { type Informer, startInformer } from '../../../lib/kube/informer.js'
import type { KubeObject } from '../../../lib/kube/object.js'
import type { SignerInventory } from '../seams.js'

/** Something that others change while the signer runs. */
export interface Source<T> {
  /** The same object for as long as nothing changes. Throws while there is none to rely on. */
  current(): Promise<T>
  /** Resolves once Kubernetes has answered for the first time. */
  synced?: Promise<void>
  close?(): void
}

export type Ca = Pick<Signing, 'authority' | 'certificate'>

export interface Inventory extends SignerInventory {
  lifetimeMs: number | undefined
}

/** RBAC takes a list or a watch with this selector for one of that object alone. */
export const onlyNamed = (path: string): string => path.replace(/\/([^/]+)$/, '?fieldSelector=metadata.name%3D$1')

export function refuseStale(follower: Informer<unknown>, what: string): void {
  const trouble = follower.staleReason()
  if (trouble === undefined) return
  throw new CertletError('api-unreachable', `cannot follow ${what}: ${trouble}`, 'Check the API server.')
}

/** Follows the object at `path`. `seen` gets each version of it, and undefined when it is deleted. */
export function followOne<T extends KubeObject>(
  client: KubeClient,
  path: string,
  log: Log,
  seen: (now: T | undefined) => void,
): Informer<T> {
  return startInformer<T>(client, onlyNamed(path), {
    keep: (item) => (path.endsWith(`/${(item as T).metadata.name}`) ? (item as T) : undefined),
    onChange: (_key, now) => seen(now),
    onError: (error) => log('warn', 'watch-failed', errorFields(error)),
  })
}
