import { CertletError } from '../../../errors.js'
import type { KubeClient } from '../../../kube/client.js'
import { type Follower, follow } from '../../../kube/follow.js'
import type { KubeObject } from '../../../kube/object.js'
import { errorFields, type Log } from '../../log.js'
import type { SignerInventory, Signing } from '../seams.js'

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

export function refuseStale(follower: Follower<unknown>, what: string): void {
  const trouble = follower.trouble()
  if (trouble === undefined) return
  throw new CertletError('api-unreachable', `cannot follow ${what}: ${trouble}`, 'Check the API server.')
}

/** Follows the object at `path`. `seen` gets each version of it, and undefined when it is deleted. */
export function followOne<T extends KubeObject>(
  client: KubeClient,
  path: string,
  log: Log,
  seen: (now: T | undefined) => void,
): Follower<T> {
  return follow<T>(client, onlyNamed(path), {
    keep: (item) => (path.endsWith(`/${(item as T).metadata.name}`) ? (item as T) : undefined),
    onChange: (_key, now) => seen(now),
    onTrouble: (error) => log('warn', 'watch-failed', errorFields(error)),
  })
}
