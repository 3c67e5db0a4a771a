import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { SECOND } from '../duration.js'
import { CertletError, codeOf } from '../errors.js'
import type { HttpRequest, HttpResponse } from '../net/http.js'
import { parseJson } from '../parse-json.js'
import { type ApiCall, hasStatus, notKubernetes, requestFailed, statusError } from './failures.js'
import { at, listAt, textAt } from './json.js'
import type { Kubeconfig } from './kubeconfig.js'
import { Login } from './login.js'
import type { Edit, KubeObject } from './object.js'

export type CallOptions = Pick<HttpRequest, 'timeoutMs' | 'signal' | 'headers'>
type Preconditions = Partial<Record<'uid' | 'resourceVersion', string | undefined>>

/** Sends the requests from another machine, with that machine's credentials. */
export interface Relay {
  /** Fails with the code `ANSWER_TOO_LARGE` if it cannot carry the answer. */
  request(request: HttpRequest): Promise<HttpResponse>
}

export const ANSWER_TOO_LARGE = 'answer-too-large'

// A Node is tens of kilobytes, so only one page is held in memory.
const PAGE_SIZE = 250
/** So many Nodes fit in a relay's answer, even if it cannot compress them. */
const SMALL_PAGE_SIZE = 50
const MAX_PAGES = 10_000
const MAX_LIST_RESTARTS = 2
const MAX_WAITS = 10
const RESTART_PAUSE_MS = 3 * SECOND
const MAX_CONFLICTS = 10
const FIELD_MANAGER = 'fieldManager=certlet'

export const withQuery = (path: string, query: string): string => `${path}${path.includes('?') ? '&' : '?'}${query}`

export class KubeClient {
  /** What the API server showed (DER) in the latest handshake. */
  serverCertificate: Buffer | undefined
  readonly #login: Pick<Login, 'session' | 'close'>
  #pageSize = PAGE_SIZE

  constructor(
    readonly config: Kubeconfig,
    private readonly timeoutMs: number,
    private readonly relay?: Relay,
  ) {
    const session = relay && { http: relay, headers: {}, expires: Number.POSITIVE_INFINITY }
    this.#login = session ? { session: async () => session, close() {} } : new Login(config, timeoutMs)
  }

  get(path: string, options: CallOptions = {}): Promise<unknown> {
    return this.#call('get', { path, ...options })
  }

  /** For an answer that is not JSON. */
  async text(path: string, options: CallOptions = {}): Promise<string> {
    return (await this.#send(this.call('get', path), { path, ...options })).body.toString()
  }

  /** Undefined if there is no such object. The API server has validated it, so its shape is not checked. */
  async find<T extends KubeObject>(path: string, options: CallOptions = {}): Promise<T | undefined> {
    const found = await this.get(path, options).catch((error: unknown) => {
      if (!hasStatus(error, 404)) throw error
    })
    if (found && textAt(found, 'metadata', 'name') === undefined) throw notKubernetes(this.call('get', path))
    return found as T | undefined
  }

  /** Creates, updates or deletes an object. After a conflict, `edit` is called again with the newer object. */
  edit<T extends KubeObject>(path: string, edit: Edit<T>, options: CallOptions = {}): Promise<void> {
    let current: T | undefined
    const isConflict = (error: unknown) => hasStatus(error, 409) || (hasStatus(error, 404) && current !== undefined)
    return retryIf(isConflict, MAX_CONFLICTS, async (conflicts) => {
      if (conflicts > 1) await sleep(Math.random() * 50 * (conflicts - 1))
      current = await this.find<T>(path, options)
      const wanted = edit(structuredClone(current))
      if (!isDeepStrictEqual(current, wanted)) await this.write(path, current, wanted, options)
    })
  }

  /** Creates, updates or deletes an object once. Fails with a 409 if it is no longer `current`. */
  write(path: string, current: KubeObject | undefined, json: unknown, options: CallOptions): Promise<unknown> {
    if (!current) return this.create(path.slice(0, path.lastIndexOf('/')), json, options)
    if (json) return this.update(path, json, options)
    return this.delete(path, { resourceVersion: current.metadata.resourceVersion }, options)
  }

  /** Returns the object as the API server stored it. */
  create(collection: string, json: unknown, options: CallOptions = {}): Promise<unknown> {
    return this.#call('create', { method: 'POST', path: withQuery(collection, FIELD_MANAGER), json, ...options })
  }

  /** Replaces an object or a subresource. Fails with a 409 if it has changed since it was read. */
  update(path: string, json: unknown, options: CallOptions = {}): Promise<unknown> {
    return this.#call('update', { method: 'PUT', path: withQuery(path, FIELD_MANAGER), json, ...options })
  }

  /** Applies a JSON patch or a merge patch. */
  patch(path: string, kind: 'json' | 'merge', json: unknown, options: CallOptions = {}): Promise<unknown> {
    const headers = { ...options.headers, 'content-type': `application/${kind}-patch+json` }
    return this.#call('patch', { method: 'PATCH', path: withQuery(path, FIELD_MANAGER), json, ...options, headers })
  }

  delete(path: string, preconditions: Preconditions, options: CallOptions = {}): Promise<unknown> {
    return this.#call('delete', { method: 'DELETE', path, json: { preconditions }, ...options })
  }

  /** Reads a collection page by page, and keeps only what `transform` returns for each item. */
  async list<T>(path: string, transform: (item: unknown) => T | undefined, options: CallOptions = {}): Promise<T[]> {
    return (await this.snapshot(path, (item) => transform(item), options)).items
  }

  /** A list, with the resourceVersion to start a watch from. */
  async snapshot<T>(path: string, transform: (item: unknown, page: unknown) => T | undefined, options: CallOptions) {
    const readPages = async () => {
      const items: T[] = []
      let token: string | undefined
      for (let pages = 0; pages < MAX_PAGES; pages++) {
        const page = await this.#readPage(path, token, options)
        // Read as an empty list, an answer without items would get every node pruned.
        if (at(page, 'items') !== null && !Array.isArray(at(page, 'items'))) break
        for (const item of listAt(page, 'items')) {
          const value = transform(item, page)
          if (value !== undefined) items.push(value)
        }
        token = textAt(page, 'metadata', 'continue')
        if (token === undefined) return { items, version: textAt(page, 'metadata', 'resourceVersion') }
      }
      throw notKubernetes(this.call('list', path))
    }
    // 410: the snapshot behind the pages has expired. Continuing from a newer one could miss an item.
    return retryIf((error) => hasStatus(error, 410), MAX_LIST_RESTARTS, readPages)
  }

  /** The events of one watch. `path` includes the query. An ERROR event is thrown as an ApiError. */
  async *watch(path: string, options: CallOptions): AsyncGenerator<{ type: string; object: unknown }> {
    const call = this.call('watch', path)
    const { lines } = await this.#send(call, { path, stream: true, ...options })
    if (!lines) throw notKubernetes(call)
    try {
      for await (const line of lines) {
        const event = parseJson(line)
        const [type, object] = [textAt(event, 'type'), at(event, 'object')]
        if (type === undefined) throw notKubernetes(call)
        if (type === 'ERROR') throw statusError(call, Number(at(object, 'code') ?? 500), object)
        yield { type, object }
      }
    } catch (error) {
      throw error instanceof CertletError ? error : requestFailed(call, error)
    }
  }

  call(verb: string, path: string): ApiCall {
    return { verb, path, server: this.config.server, route: this.config.route }
  }

  close(): void {
    this.#login.close()
  }

  /** A token does not depend on the limit, so a list can go on in smaller pages. */
  async #readPage(path: string, token: string | undefined, options: CallOptions): Promise<unknown> {
    const size = this.#pageSize
    const query = token === undefined ? `limit=${size}` : `limit=${size}&continue=${encodeURIComponent(token)}`
    try {
      return await this.#call('list', { path: withQuery(path, query), ...options })
    } catch (error) {
      if (codeOf(error) !== ANSWER_TOO_LARGE || size === SMALL_PAGE_SIZE) throw error
      this.#pageSize = SMALL_PAGE_SIZE
      return this.#readPage(path, token, options)
    }
  }

  async #call(verb: string, request: HttpRequest): Promise<unknown> {
    const call = this.call(verb, request.path)
    const body = parseJson((await this.#send(call, request)).body)
    if (typeof body === 'object' && body !== null) return body
    throw notKubernetes(call)
  }

  /** Sends a request again after a 401 or a Retry-After, even if it is a write. */
  async #send(call: ApiCall, request: HttpRequest): Promise<HttpResponse> {
    const deadline = Date.now() + (request.timeoutMs ?? this.timeoutMs)
    // Only these can give a different credential at a second login.
    let mayRenew = Boolean(this.config.plugin || this.config.tokenFile)
    let stopping = false
    for (let waits = 0; ; ) {
      const session = await this.#login.session()
      const wait = async (pauseMs: number, failure: CertletError): Promise<void> => {
        if (waits++ === MAX_WAITS || Date.now() + pauseMs >= deadline) throw failure
        await sleep(pauseMs, undefined, { signal: request.signal })
      }
      let response: HttpResponse
      try {
        response = await session.http.request({ ...request, headers: { ...session.headers, ...request.headers } })
      } catch (error) {
        if (this.relay) throw error
        // After a stopping API server's 503, connections are refused until it has restarted.
        if (!stopping || codeOf(error) !== 'ECONNREFUSED') throw requestFailed(call, error)
        await wait(RESTART_PAUSE_MS, requestFailed(call, error))
        continue
      }
      this.serverCertificate = response.serverCertificate ?? this.serverCertificate
      const { status } = response
      if (status >= 200 && status < 300) return response
      if (status === 401 && mayRenew) {
        mayRenew = false
        session.expires = 0
        continue
      }
      const failure = statusError(call, status, parseJson(response.body))
      failure.retryAfterMs = retryAfter(call, response)
      if (failure.retryAfterMs === undefined) throw failure
      stopping ||= status === 503
      await wait(failure.retryAfterMs, failure)
    }
  }
}

/** Undefined if the request must not be repeated. A 429 or 503 comes before any work; another 5xx may follow a write. */
function retryAfter({ verb }: ApiCall, { status, headers }: HttpResponse): number | undefined {
  const seconds = /^\d+$/.test(headers['retry-after'] ?? '') ? Number(headers['retry-after']) : undefined
  if (status === 429) return (seconds ?? 1) * SECOND
  const repeatable = status === 503 || (status >= 500 && (verb === 'get' || verb === 'list'))
  return repeatable && seconds !== undefined ? seconds * SECOND : undefined
}

/** Runs `attempt` again, up to `limit` times, while `mayRetry` accepts its error. */
export async function retryIf<T>(
  mayRetry: (error: unknown) => boolean,
  limit: number,
  attempt: (retry: number) => Promise<T>,
): Promise<T> {
  for (let retry = 0; ; retry++) {
    try {
      return await attempt(retry)
    } catch (error) {
      if (!mayRetry(error) || retry === limit) throw error
    }
  }
}
