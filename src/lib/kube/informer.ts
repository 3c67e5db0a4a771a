import { formatDuration, MINUTE, SECOND } from '../duration.js'
import { codeOf, messageOf } from '../errors.js'
import { jittered, pause } from '../poll.js'
import { type KubeClient, withQuery } from './client.js'
import { ApiError, hasStatus, notKubernetes, requestFailed } from './failures.js'
import { textAt } from './json.js'

interface Handlers<T> {
  /** What to store for an object. If it returns undefined or throws, the object counts as absent. */
  keep(item: unknown): T | undefined
  /** Called for the first list too, and only once `items` shows the change. */
  onChange?(key: string, now: T | undefined, before: T | undefined): void
  /** Called for a failed request, which is retried, and when another handler throws. */
  onError?(error: unknown): void
}

/** Without a value, the item is removed. */
type Entry<T> = { key: string; version?: string | undefined; value?: T }

export const TIMING = {
  /** The server is asked to end each watch after this time. One that lasts `graceMs` longer is a dead connection. */
  watchMs: 20 * SECOND,
  graceMs: 5 * SECOND,
  /** A watch that ends sooner does not show that the server is healthy. */
  briefMs: SECOND,
  firstPauseMs: 100,
  longestPauseMs: 5 * SECOND,
  staleMs: MINUTE,
}
const MAX_RETRY_AFTER_MS = MINUTE
/** After this many short watches with no event, list again: their resourceVersion may be the cause. */
const WATCHES_PER_LIST = 5

const versionOf = (item: unknown) => textAt(item, 'metadata', 'resourceVersion')
const keyOf = (item: unknown): string =>
  [textAt(item, 'metadata', 'namespace'), textAt(item, 'metadata', 'name')].filter(Boolean).join('/')

/** A copy of a collection that is kept current: one list, then watches that each resume where the last one ended. */
export class Informer<T> {
  /** By name, or by namespace/name. */
  readonly items = new Map<string, T>()
  /** Resolves after the first list. It never rejects, and stays pending if `close` comes first. */
  readonly synced: Promise<void>
  readonly #itemVersions = new Map<string, string | undefined>()
  readonly #closed = new AbortController()
  #watching: AbortController | undefined
  /** Undefined when a list is due. */
  #version: string | undefined
  /** When the items were last known to be current. */
  #currentAt: number | undefined
  #failure: string | undefined

  /** `path` names a collection, and may have a query with selectors. */
  constructor(
    private readonly client: KubeClient,
    private readonly path: string,
    private readonly handlers: Handlers<T>,
    private readonly timing = TIMING,
  ) {
    this.synced = new Promise((resolve) => void this.#run(resolve))
  }

  /** Why the items may be out of date: there has been no list yet, or no contact for too long. */
  staleReason(): string | undefined {
    const cause = this.#failure ? `: ${this.#failure}` : ''
    if (this.#currentAt === undefined) return `the API server has not sent a first list${cause}`
    const age = performance.now() - this.#currentAt
    return age > this.timing.staleMs ? `no contact with the API server for ${formatDuration(age)}${cause}` : undefined
  }

  close(): void {
    this.#closed.abort()
    this.#watching?.abort()
  }

  async #run(listed: () => void): Promise<void> {
    const { signal } = this.#closed
    const { briefMs, firstPauseMs, longestPauseMs } = this.timing
    for (let retries = 0, idleWatches = 0; !signal.aborted; ) {
      const resumed = this.#version !== undefined
      let from = this.#version
      let began = Number.POSITIVE_INFINITY
      let retryAfterMs = 0
      try {
        from ??= await this.#list()
        listed()
        began = performance.now()
        await this.#watch(from)
        if (performance.now() - began >= briefMs) {
          this.#markCurrent()
          retries = idleWatches = 0
          continue
        }
      } catch (error) {
        if (signal.aborted) return
        this.#failed(error)
        // A 410 after an outage means that the server is back, so the list need not wait.
        if (resumed && this.#version === undefined) retries = 0
        if (error instanceof ApiError) retryAfterMs = Math.min(error.retryAfterMs ?? 0, MAX_RETRY_AFTER_MS)
      }
      idleWatches = this.#version === from ? idleWatches + 1 : 0
      if (idleWatches > 0 && idleWatches % WATCHES_PER_LIST === 0) this.#version = undefined
      if (performance.now() - began >= longestPauseMs) retries = 0
      const backoffMs = Math.min(firstPauseMs * 2 ** retries, longestPauseMs)
      retries++
      await pause(jittered(Math.max(retryAfterMs, backoffMs)), signal)
    }
  }

  /** Replaces all items, and then reports each difference. */
  async #list(): Promise<string> {
    const { signal } = this.#closed
    const read = (item: unknown, page: unknown) => this.#entryOf(withKind(item, page))
    const { items, version } = await this.client.snapshot(this.path, read, { signal })
    signal.throwIfAborted()
    if (version === undefined) throw notKubernetes(this.client.call('list', this.path))
    this.#version = version
    this.#markCurrent()
    const present = new Set(items.map(({ key }) => key))
    const gone = [...this.items.keys()].filter((key) => !present.has(key)).map((key) => ({ key }))
    const changed = items.filter(({ key, version }) => !this.items.has(key) || this.#itemVersions.get(key) !== version)
    this.#store([...gone, ...changed])
    return version
  }

  async #watch(from: string): Promise<void> {
    this.#closed.signal.throwIfAborted()
    const seconds = Math.ceil(jittered(this.timing.watchMs) / SECOND)
    const query = `watch=1&allowWatchBookmarks=true&timeoutSeconds=${seconds}&resourceVersion=${encodeURIComponent(from)}`
    const path = withQuery(this.path, query)
    const watching = new AbortController()
    this.#watching = watching
    const timer = setTimeout(() => watching.abort(), seconds * SECOND + this.timing.graceMs)
    try {
      for await (const { type, object } of this.client.watch(path, { signal: watching.signal })) {
        watching.signal.throwIfAborted()
        this.#version = versionOf(object) ?? this.#version
        this.#markCurrent()
        const removed = { key: keyOf(object) }
        if (type === 'DELETED') this.#store([removed])
        if (type === 'ADDED' || type === 'MODIFIED') this.#store([this.#entryOf(object) ?? removed])
      }
    } catch (error) {
      if (!watching.signal.aborted) throw error
      throw requestFailed(this.client.call('watch', path), 'the connection has gone silent')
    } finally {
      clearTimeout(timer)
    }
  }

  #entryOf(item: unknown): Entry<T> | undefined {
    const value = this.#guarded(() => this.handlers.keep(item))
    return value === undefined ? undefined : { key: keyOf(item), version: versionOf(item), value }
  }

  #store(entries: readonly Entry<T>[]): void {
    const changes = entries.map((entry) => ({ ...entry, before: this.items.get(entry.key) }))
    for (const { key, version, value } of entries) {
      if (value === undefined) {
        this.items.delete(key)
        this.#itemVersions.delete(key)
      } else {
        this.items.set(key, value)
        this.#itemVersions.set(key, version)
      }
    }
    for (const { key, value, before } of changes) {
      if (value !== undefined || before !== undefined) this.#guarded(() => this.handlers.onChange?.(key, value, before))
    }
  }

  #guarded<R>(handler: () => R): R | undefined {
    try {
      return handler()
    } catch (error) {
      this.handlers.onError?.(error)
      return undefined
    }
  }

  #markCurrent(): void {
    this.#currentAt = performance.now()
    this.#failure = undefined
  }

  #failed(error: unknown): void {
    const oversized = error instanceof Error && codeOf(error.cause) === 'EMSGSIZE'
    // Only a new list recovers from these. 410: the version has expired. 504: it is too new, as after an etcd restore.
    if (hasStatus(error, 410, 504) || oversized) this.#version = undefined
    this.#failure = messageOf(error)
    if (!hasStatus(error, 410)) this.handlers.onError?.(error)
  }
}

/** The items of a list lack the kind that those of a watch have. */
function withKind(item: unknown, page: unknown): unknown {
  const kind = textAt(page, 'kind')?.replace(/List$/, '')
  return kind ? Object.assign({ kind, apiVersion: textAt(page, 'apiVersion') }, item) : item
}
