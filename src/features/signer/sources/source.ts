import { errorFields, type Log } from '../../../core/service/log.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { Informer } from '../../../lib/kube/informer.js'
import type { KubeObject } from '../../../lib/kube/object.js'

/** An input that others change while the signer runs: its CA, or its inventory. */
export interface Source<T> {
  /** Throws while the value is missing, damaged or stale. */
  current(): Promise<T>
  /** Resolves once Kubernetes has answered for the first time. */
  synced?: Promise<void>
  close?(): void
}

interface ObjectWatch<Watched, T> {
  path: string
  /** The object's name in messages. */
  what: string
  /** Gets each version of the object, and undefined when it is deleted. */
  onChange(object: Watched | undefined): void
  current(): T
}

export const apiUnreachable = (cause: string): CertletError =>
  new CertletError('api-unreachable', cause, 'Check the API server.')

/** A source that watches one Kubernetes object. While the watch is stale it fails, as it could miss a change. */
export function watchedSource<Watched extends KubeObject, T>(
  client: KubeClient,
  log: Log,
  { path, what, onChange, current }: ObjectWatch<Watched, T>,
): Source<T> {
  // With this selector, a role that names only this object allows the list and the watch.
  const selected = path.replace(/\/([^/]+)$/, '?fieldSelector=metadata.name%3D$1')
  const informer = new Informer<Watched>(client, selected, {
    keep: (item) => (path.endsWith(`/${(item as Watched).metadata.name}`) ? (item as Watched) : undefined),
    onChange: (_key, object) => onChange(object),
    onError: (error) => log('warn', 'watch-failed', errorFields(error)),
  })
  return {
    async current() {
      const stale = informer.staleReason()
      if (stale !== undefined) throw apiUnreachable(`cannot watch ${what}: ${stale}`)
      return current()
    },
    synced: informer.synced,
    close: () => informer.close(),
  }
}
