import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { SECOND } from '../duration.js'
import { CertletError, codeOf } from '../errors.js'
import { type HttpRequest, type HttpResponse, jsonOf } from '../net/http.js'
import { ApiError, type Attempt, noAnswer, notKubernetes, refusal } from './failures.js'
import { at, listAt, textAt } from './json.js'
import type { Kubeconfig } from './kubeconfig.js'
import { Login } from './login.js'
import type { Edit, KubeObject } from './object.js'

export type CallOptions = Pick<HttpRequest, 'timeoutMs' | 'signal' | 'headers'>
type Keep<T> = (item: unknown, page: unknown) => T | undefined
type Preconditions = Partial<Record<'uid' | 'resourceVersion', string | undefined>>

interface Snapshot<T> {
  items: T[]
  version: string | undefined
}

// A real Node is tens of kilobytes, and one page is all that is ever in memory.
const PAGE_SIZE = 250
const MAX_PAGES = 10_000
const MAX_LIST_STARTS = 3
const MAX_WAITS = 10
const RESTART_PAUSE_MS = 3 * SECOND
const MAX_CONFLICTS = 10
const AS_CERTLET = '?fieldManager=certlet'

export class KubeClient {
  readonly #login: Login

  constructor(
    readonly config: Kubeconfig,
    private readonly timeoutMs: number,
  ) {
    this.#login = new Login(config, timeoutMs)
  }

  get(path: string, options: CallOptions = {}): Promise<unknown> {
    return this.#call('get', { path, ...options })
  }

  /** Undefined if there is no such object. The API server has validated it, so its shape is taken on trust. */
  async find<T extends KubeObject>(path: string, options: CallOptions = {}): Promise<T | undefined> {
    try {
      const found = await this.get(path, options)
      if (textAt(found, 'metadata', 'name') !== undefined) return found as T
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return undefined
      throw error
    }
    throw notKubernetes(this.attempt('get', path))
  }

  /** Creates, updates or deletes an object. If another writer came in between, `edit` is asked again about its result. */
  async edit<T extends KubeObject>(path: string, edit: Edit<T>, options: CallOptions = {}): Promise<void> {
    for (let conflicts = 0; ; conflicts++) {
      const current = await this.find<T>(path, options)
      const wanted = edit(structuredClone(current))
      if (isDeepStrictEqual(current, wanted)) return
      try {
        await this.#write(path, current, wanted, options)
        return
      } catch (error) {
        const overtaken = error instanceof ApiError && (error.status === 409 || (error.status === 404 && current))
        if (!overtaken || conflicts === MAX_CONFLICTS) throw error
        await sleep(Math.random() * 50 * conflicts)
      }
    }
  }

  /** Returns the object as the API server stored it. */
  create(collection: string, json: unknown, options: CallOptions = {}): Promise<unknown> {
    return this.#call('create', { method: 'POST', path: collection + AS_CERTLET, json, ...options })
  }

  /** Replaces an object or a subresource. Fails with a 409 if it has changed since it was read. */
  update(path: string, json: unknown, options: CallOptions = {}): Promise<unknown> {
    return this.#call('update', { method: 'PUT', path: path + AS_CERTLET, json, ...options })
  }

  delete(path: string, preconditions: Preconditions, options: CallOptions = {}): Promise<unknown> {
    return this.#call('delete', { method: 'DELETE', path, json: { preconditions }, ...options })
  }

  /** Reads a collection page by page, and keeps only what `keep` returns for each item. */
  async list<T>(path: string, keep: (item: unknown) => T | undefined, options: CallOptions = {}): Promise<T[]> {
    return (await this.snapshot(path, (item) => keep(item), options)).items
  }

  /** A list, with the version that a watch goes on from. */
  async snapshot<T>(path: string, keep: Keep<T>, options: CallOptions = {}): Promise<Snapshot<T>> {
    for (let starts = 1; ; starts++) {
      try {
        return await this.#pages(path, keep, options)
      } catch (error) {
        // 410: the snapshot that the pages came from is gone. Going on from a newer one could miss an item.
        if (!(error instanceof ApiError) || error.status !== 410 || starts === MAX_LIST_STARTS) throw error
      }
    }
  }

  /** The events of one watch, whose query `path` holds. An ERROR event is thrown like the status that it carries. */
  async *watch(path: string, options: CallOptions): AsyncGenerator<unknown> {
    const attempt = this.attempt('watch', path)
    const { lines } = await this.#send(attempt, { path, stream: true, ...options })
    if (!lines) throw notKubernetes(attempt)
    try {
      for await (const line of lines) {
        const event = jsonOf({ body: line })
        const [type, object] = [textAt(event, 'type'), at(event, 'object')]
        if (type === undefined) throw notKubernetes(attempt)
        if (type === 'ERROR') throw refusal(attempt, Number(at(object, 'code') ?? 500), object)
        yield event
      }
    } catch (error) {
      throw error instanceof CertletError ? error : noAnswer(attempt, error)
    }
  }

  /** What an error about a request names. */
  attempt(verb: string, path: string): Attempt {
    return { verb, path, server: this.config.server, route: this.config.route }
  }

  close(): void {
    this.#login.close()
  }

  #write(path: string, current: KubeObject | undefined, json: unknown, options: CallOptions): Promise<unknown> {
    if (!current) return this.create(path.slice(0, path.lastIndexOf('/')), json, options)
    if (json) return this.update(path, json, options)
    return this.delete(path, { resourceVersion: current.metadata.resourceVersion }, options)
  }

  async #pages<T>(path: string, keep: Keep<T>, options: CallOptions): Promise<Snapshot<T>> {
    const first = `${path}${path.includes('?') ? '&' : '?'}limit=${PAGE_SIZE}`
    const kept: T[] = []
    let next = first
    for (let pages = 0; pages < MAX_PAGES; pages++) {
      const page = await this.#call('list', { path: next, ...options })
      // Taken for an empty list, such an answer would have every node pruned.
      if (at(page, 'items') !== null && !Array.isArray(at(page, 'items'))) break
      for (const item of listAt(page, 'items')) {
        const value = keep(item, page)
        if (value !== undefined) kept.push(value)
      }
      const token = textAt(page, 'metadata', 'continue')
      if (token === undefined) return { items: kept, version: textAt(page, 'metadata', 'resourceVersion') }
      next = `${first}&continue=${encodeURIComponent(token)}`
    }
    throw notKubernetes(this.attempt('list', path))
  }

  async #call(verb: string, request: HttpRequest): Promise<unknown> {
    const attempt = this.attempt(verb, request.path)
    const body = jsonOf(await this.#send(attempt, request))
    if (typeof body === 'object' && body !== null) return body
    throw notKubernetes(attempt)
  }

  /** One request of any method. After a 401, or when asked to come back later, even a write may be sent again. */
  async #send(attempt: Attempt, request: HttpRequest): Promise<HttpResponse> {
    const deadline = Date.now() + (request.timeoutMs ?? this.timeoutMs)
    let mayRenew = this.#login.renewable
    let stopping = false
    for (let waits = 0; ; ) {
      const identity = await this.#login.identity()
      const wait = async (pauseMs: number, failure: CertletError): Promise<void> => {
        if (waits++ === MAX_WAITS || Date.now() + pauseMs >= deadline) throw failure
        await sleep(pauseMs, undefined, { signal: request.signal })
      }
      let response: HttpResponse
      try {
        response = await identity.http.request({ ...request, headers: { ...identity.headers, ...request.headers } })
      } catch (error) {
        // An API server that asked for patience as it stopped is away until its successor listens.
        if (!stopping || codeOf(error) !== 'ECONNREFUSED') throw noAnswer(attempt, error)
        await wait(RESTART_PAUSE_MS, noAnswer(attempt, error))
        continue
      }
      const { status } = response
      if (status >= 200 && status < 300) return response
      if (status === 401 && mayRenew) {
        mayRenew = false
        identity.expires = 0
        continue
      }
      const retryAfterMs = retryAfter(attempt, response)
      const failure = Object.assign(refusal(attempt, status, jsonOf(response)), { retryAfterMs: retryAfterMs ?? 0 })
      if (retryAfterMs === undefined) throw failure
      stopping ||= status === 503
      await wait(retryAfterMs, failure)
    }
  }
}

/** The pause that a server asks for. A 429 or 503 comes before any work; after another 5xx, a write may have been made. */
function retryAfter({ verb }: Attempt, { status, headers }: HttpResponse): number | undefined {
  const seconds = /^\d+$/.test(headers['retry-after'] ?? '') ? Number(headers['retry-after']) : undefined
  if (status === 429) return (seconds ?? 1) * SECOND
  const repeatable = status === 503 || (status >= 500 && (verb === 'get' || verb === 'list'))
  return repeatable && seconds !== undefined ? seconds * SECOND : undefined
}
