// certlet's end of a connection. templates/pod/agent.sh is the other.
// Each write holds all unanswered scripts, so any later write repairs a lost one. The pod starts each number once.
import { gzipSync } from 'node:zlib'
import { SECOND } from '../../duration.js'
import { CertletError } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { hasStatus } from '../../kube/failures.js'
import type { Secret } from '../../kube/object.js'
import { MAX_TIMER_MS } from '../../net/dial.js'
import { asGroup } from '../command.js'
import { connectionLost, timedOut } from '../failures.js'
import type { RunResult } from '../transport.js'
import { HEARTBEAT_MS, OUTAGE_MS } from './agent.js'
import { type ConnectionId, collectionPath, inputName, outputName } from './objects.js'
import { ReplyParts } from './replies.js'

/** Compressed, for all unanswered scripts together. A Secret holds 1 MiB. */
const MAX_INPUT_BYTES = 900 * 1024
/** Replies that have been read are cleared once they pass this size, which saves most scripts a write. */
const CLEAR_ABOVE_BYTES = 16 * 1024
const WRITE_TIMEOUT_MS = 5 * SECOND
const RETRY_MS = SECOND / 2

interface Request {
  script: Buffer
  reply: ReplyParts
  timer?: NodeJS.Timeout
  resolve(result: RunResult): void
  reject(error: unknown): void
}

export class Channel {
  readonly #requests = new Map<number, Request>()
  /** Keys of the output Secret that have been read, and are to be removed. */
  readonly #toClear = new Set<string>()
  readonly #ended = new AbortController()
  #lastNumber = 0
  #heartbeat = 0
  #nextWrite: NodeJS.Timeout | undefined
  #writing = false
  #inputChanged = false
  /** When a request to the API server last failed. */
  #failedAt = Number.NEGATIVE_INFINITY

  constructor(
    private readonly client: KubeClient,
    private readonly id: ConnectionId,
  ) {}

  /** The time does not run out while the API server is away: the script runs on, and its reply waits on the node. */
  async run(text: string, timeoutMs: number): Promise<RunResult> {
    if (this.#ended.signal.aborted) throw this.#ended.signal.reason
    const script = gzipSync(asGroup(text))
    this.#requireRoomFor(script)
    const number = ++this.#lastNumber
    const reply = new ReplyParts(this.id.name, number)
    try {
      return await new Promise((resolve, reject) => {
        const request = { script, reply, resolve, reject }
        this.#requests.set(number, request)
        this.#limitTime(request, timeoutMs)
        this.#writeInput()
      })
    } finally {
      clearTimeout(this.#requests.get(number)?.timer)
      this.#requests.delete(number)
    }
  }

  /** Takes each version of the output Secret. */
  receive({ data = {} }: Secret): void {
    for (const { reply, resolve, reject } of this.#requests.values()) {
      try {
        const result = reply.take(data)
        if (result) resolve(result)
      } catch (error) {
        reject(error)
      }
    }
    if (JSON.stringify(data).length <= CLEAR_ABOVE_BYTES) return
    for (const key of Object.keys(data)) this.#toClear.add(key)
    void this.#flush()
  }

  noteApiFailure(): void {
    this.#failedAt = performance.now()
  }

  /** Fails every script, from now on too. */
  end(reason: CertletError): void {
    this.#ended.abort(reason)
    clearTimeout(this.#nextWrite)
    for (const { reject } of this.#requests.values()) reject(reason)
  }

  #requireRoomFor(script: Buffer): void {
    const size = [...this.#requests.values()].reduce((sum, each) => sum + each.script.length, script.length)
    if (size <= MAX_INPUT_BYTES) return
    throw new CertletError(
      'script-too-large',
      `the commands for the node pass ${MAX_INPUT_BYTES / 1024} KiB when compressed, the most that goes through a pod`,
      'Make the CA bundle or the file concerned smaller, or use --via ssh.',
    )
  }

  #limitTime(request: Request, timeoutMs: number): void {
    const began = performance.now()
    const check = (): void => {
      const now = performance.now()
      // After an outage the pod needs a moment to find the API server again.
      const left = Math.max(began + timeoutMs, this.#failedAt + Math.max(timeoutMs, HEARTBEAT_MS)) - now
      if (left <= 0) request.reject(timedOut(timeoutMs))
      else if (now - began > timeoutMs + OUTAGE_MS) this.end(connectionLost())
      else request.timer = setTimeout(check, Math.min(left, HEARTBEAT_MS))
    }
    request.timer = setTimeout(check, Math.min(timeoutMs, MAX_TIMER_MS))
  }

  #writeInput(): void {
    this.#inputChanged = true
    void this.#flush()
  }

  /** One write at a time, so that they arrive in order. */
  async #flush(): Promise<void> {
    if (this.#writing) return
    this.#writing = true
    try {
      while (this.#inputChanged || this.#toClear.size > 0) {
        if (this.#inputChanged) await this.#sendScripts()
        if (this.#toClear.size > 0) await this.#clearReplies()
      }
    } catch (error) {
      if (hasStatus(error, 404)) this.end(connectionLost())
      this.noteApiFailure()
      this.#writeAgainIn(RETRY_MS)
    } finally {
      this.#writing = false
    }
  }

  async #sendScripts(): Promise<void> {
    this.#inputChanged = false
    const value: Record<string, string> = { heartbeat: btoa(String(++this.#heartbeat)) }
    for (const [number, { script }] of this.#requests) value[`in-${number}`] = script.toString('base64')
    await this.#patch(inputName(this.id), 'json', [{ op: 'add', path: '/data', value }])
    this.#writeAgainIn(HEARTBEAT_MS)
  }

  async #clearReplies(): Promise<void> {
    const keys = [...this.#toClear]
    await this.#patch(outputName(this.id), 'merge', { data: Object.fromEntries(keys.map((key) => [key, null])) })
    for (const key of keys) this.#toClear.delete(key)
  }

  #writeAgainIn(waitMs: number): void {
    clearTimeout(this.#nextWrite)
    if (!this.#ended.signal.aborted) this.#nextWrite = setTimeout(() => this.#writeInput(), waitMs)
  }

  #patch(secret: string, kind: 'json' | 'merge', patch: unknown): Promise<unknown> {
    const path = `${collectionPath(this.id.namespace, 'secrets')}/${secret}`
    return this.client.patch(path, kind, patch, { timeoutMs: WRITE_TIMEOUT_MS, signal: this.#ended.signal })
  }
}
