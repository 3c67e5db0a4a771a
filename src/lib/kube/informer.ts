import { formatDuration, MINUTE, SECOND } from '../duration.js'
import { codeOf, messageOf } from '../errors.js'
import { jittered, pause } from '../poll.js'
import type { KubeClient } from './client.js'
import { ApiError, notKubernetes, requestFailed } from './failures.js'
import { type Handlers, InformerCache } from './informer-cache.js'
import { at, textAt } from './json.js'

/** A copy of a collection that is kept current. */
export interface Informer<T> {
  /** By name, or by namespace/name. */
  readonly items: ReadonlyMap<string, T>
  /** Resolves after the first list. It never rejects, and stays pending if `close` comes first. */
  readonly synced: Promise<void>
  /** Why the items may be out of date: there has been no list yet, or no contact for too long. */
  staleReason(): string | undefined
  close(): void
}

const TIMING = {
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

/** `path` names a collection, and may have a query with selectors. */
export function startInformer<T>(
  client: KubeClient,
  path: string,
  handlers: Handlers<T>,
  timing: Partial<typeof TIMING> = {},
): Informer<T> {
  return new ListWatch(client, path, handlers, { ...TIMING, ...timing })
}

/** One list, then watches that each resume where the last one ended. */
class ListWatch<T> implements Informer<T> {
  readonly items: ReadonlyMap<string, T>
  readonly synced: Promise<void>
  readonly #cache: InformerCache<T>
  readonly #closed = new AbortController()
  #watching: AbortController | undefined
  /** Undefined when a list is due. */
  #version: string | undefined
  /** When the items were last known to be current. */
  #currentAt: number | undefined
  #failure: string | undefined

  constructor(
    private readonly client: KubeClient,
    private readonly path: string,
    private readonly handlers: Handlers<T>,
    private readonly timing: typeof TIMING,
  ) {
    this.#cache = new InformerCache(handlers)
    this.items = this.#cache.values
    this.synced = new Promise((resolve) => void this.#run(resolve))
  }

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
      let [began, from, retryAfterMs] = [Number.POSITIVE_INFINITY, this.#version, 0]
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
        if (error instanceof ApiError) retryAfterMs = Math.min(error.retryAfterMs, MAX_RETRY_AFTER_MS)
      }
      idleWatches = this.#version === from ? idleWatches + 1 : 0
      if (idleWatches >= WATCHES_PER_LIST) [this.#version, idleWatches] = [undefined, 0]
      if (performance.now() - began >= longestPauseMs) retries = 0
      await pause(jittered(Math.max(retryAfterMs, Math.min(firstPauseMs * 2 ** retries++, longestPauseMs))), signal)
    }
  }

  async #list(): Promise<string> {
    const { client, path } = this
    const { signal } = this.#closed
    const { items, version } = await client.snapshot(path, (item, page) => this.#cache.entryOf(withKind(item, page)), {
      signal,
    })
    signal.throwIfAborted()
    if (version === undefined) throw notKubernetes(client.call('list', path))
    this.#version = version
    this.#markCurrent()
    this.#cache.replace(items)
    return version
  }

  async #watch(from: string): Promise<void> {
    this.#closed.signal.throwIfAborted()
    const seconds = Math.ceil(jittered(this.timing.watchMs) / SECOND)
    const query = `watch=1&allowWatchBookmarks=true&timeoutSeconds=${seconds}&resourceVersion=${encodeURIComponent(from)}`
    const path = `${this.path}${this.path.includes('?') ? '&' : '?'}${query}`
    const watching = new AbortController()
    this.#watching = watching
    const timer = setTimeout(() => watching.abort(), seconds * SECOND + this.timing.graceMs)
    try {
      for await (const event of this.client.watch(path, { signal: watching.signal })) {
        watching.signal.throwIfAborted()
        this.#version = textAt(event, 'object', 'metadata', 'resourceVersion') ?? this.#version
        this.#markCurrent()
        this.#cache.apply(textAt(event, 'type'), at(event, 'object'))
      }
    } catch (error) {
      if (!watching.signal.aborted) throw error
      throw requestFailed(this.client.call('watch', path), 'the connection has gone silent')
    } finally {
      clearTimeout(timer)
    }
  }

  #markCurrent(): void {
    this.#currentAt = performance.now()
    this.#failure = undefined
  }

  #failed(error: unknown): void {
    const status = error instanceof ApiError ? error.status : undefined
    const oversized = error instanceof Error && codeOf(error.cause) === 'EMSGSIZE'
    // Only a new list recovers from these. 410: the version has expired. 504: it is too new, as after an etcd restore.
    if (status === 410 || status === 504 || oversized) this.#version = undefined
    this.#failure = messageOf(error)
    if (status !== 410) this.handlers.onError?.(error)
  }
}

/** The items of a list lack the kind that those of a watch have. */
function withKind(item: unknown, page: unknown): unknown {
  const kind = textAt(page, 'kind')?.replace(/List$/, '')
  return kind ? Object.assign({ kind, apiVersion: textAt(page, 'apiVersion') }, item) : item
}
