import { SECOND } from '../duration.js'
import type { KubeClient } from './client.js'
import type { KubeObject } from './object.js'
import { pause } from './pause.js'

export interface Happening {
  type: 'Normal' | 'Warning'
  reason: string
  message: string
}

export interface Reporter {
  component: string
  instance: string
  /** An Event that could not be written. It is not tried again. */
  onError?(error: unknown): void
}

const MAX_MESSAGE_BYTES = 1024
const MAX_NAME_BYTES = 128
/** For each type. Past it, the oldest are dropped. */
const MAX_QUEUED = 500
const BURST = 25
const INTERVAL_MS = SECOND / 5
const CLOSE_MS = SECOND

/** Writes core/v1 Events in the background, warnings first. They are a courtesy: under load, some are dropped. */
export class EventRecorder {
  readonly #queued = { Warning: [] as KubeObject[], Normal: [] as KubeObject[] }
  readonly #closing = new AbortController()
  readonly #closed = new AbortController()
  #sending: Promise<void> | undefined
  /** When a whole burst may be sent again. */
  #restedAt = 0

  constructor(
    private readonly client: KubeClient,
    private readonly reporter: Reporter,
  ) {}

  /** `kubectl describe` finds the Event by the kind, name and uid of `about`. */
  record(about: KubeObject, happening: Happening): void {
    if (this.#closing.signal.aborted) return
    const queue = this.#queued[happening.type]
    if (queue.push(eventOf(about, happening, this.reporter)) > MAX_QUEUED) queue.shift()
    this.#sending ??= this.#send()
  }

  /** Sends what it can in a moment, and drops the rest. */
  async close(): Promise<void> {
    this.#closing.abort()
    const timer = setTimeout(() => this.#closed.abort(), CLOSE_MS)
    await this.#sending
    clearTimeout(timer)
  }

  async #send(): Promise<void> {
    const { signal } = this.#closed
    const { Warning: warnings, Normal: others } = this.#queued
    do {
      this.#restedAt = Math.max(this.#restedAt, performance.now()) + INTERVAL_MS
      await pause(Math.max(0, this.#restedAt - BURST * INTERVAL_MS - performance.now()), signal)
      const event = warnings.shift() ?? others.shift()
      const path = `/api/v1/namespaces/${event?.metadata.namespace}/events`
      await this.client.create(path, event, { signal }).catch((error: unknown) => {
        if (!signal.aborted) this.reporter.onError?.(error)
      })
    } while (warnings.length + others.length > 0 && !signal.aborted)
    this.#sending = undefined
  }
}

function eventOf({ apiVersion, kind, metadata }: KubeObject, happening: Happening, reporter: Reporter): KubeObject {
  const { name, namespace, uid } = metadata
  const now = new Date().toISOString().replace(/\.\d+/, '')
  const event = {
    apiVersion: 'v1',
    kind: 'Event',
    // The Events of an object that has no namespace belong in "default".
    metadata: { generateName: 'certlet-', namespace: namespace ?? 'default' },
    involvedObject: { apiVersion, kind, name, namespace, uid },
    type: happening.type,
    reason: cut(happening.reason, MAX_NAME_BYTES),
    message: cut(happening.message, MAX_MESSAGE_BYTES),
    source: { component: reporter.component },
    reportingComponent: reporter.component,
    reportingInstance: cut(reporter.instance, MAX_NAME_BYTES),
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  }
  return event
}

/** Never within a character. */
function cut(text: string, bytes: number): string {
  if (Buffer.byteLength(text) <= bytes) return text
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(bytes - Buffer.byteLength('…')))
  return `${text.slice(0, read)}…`
}
