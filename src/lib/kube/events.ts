import { SECOND } from '../duration.js'
import { pause } from '../poll.js'
import type { KubeClient } from './client.js'
import type { KubeObject } from './object.js'

export interface EventDetails {
  type: 'Normal' | 'Warning'
  reason: string
  message: string
}

interface EventSource {
  component: string
  instance: string
  /** Called when an Event cannot be written. It is not retried. */
  onError?(error: unknown): void
}

const MAX_MESSAGE_BYTES = 1024
const MAX_NAME_BYTES = 128
/** For each type. Past it, the oldest are dropped. */
const MAX_QUEUED = 500
const BURST = 25
const INTERVAL_MS = SECOND / 5
const CLOSE_MS = SECOND

/** Writes core/v1 Events in the background, warnings first. It is rate-limited, and drops some under load. */
export class EventRecorder {
  readonly #queued = { Warning: [] as KubeObject[], Normal: [] as KubeObject[] }
  #closing = false
  readonly #closed = new AbortController()
  #sending: Promise<void> | undefined
  /** When the rate limit allows a whole burst again. */
  #refilledAt = 0

  constructor(
    private readonly client: KubeClient,
    private readonly source: EventSource,
  ) {}

  /** `kubectl describe` finds the Event by the kind, name and uid of `about`. */
  record(about: KubeObject, details: EventDetails): void {
    if (this.#closing) return
    const queue = this.#queued[details.type]
    if (queue.push(eventOf(about, details, this.source)) > MAX_QUEUED) queue.shift()
    this.#sending ??= this.#send()
  }

  /** Sends queued Events for up to a second, and drops the rest. */
  async close(): Promise<void> {
    this.#closing = true
    const timer = setTimeout(() => this.#closed.abort(), CLOSE_MS)
    await this.#sending
    clearTimeout(timer)
  }

  async #send(): Promise<void> {
    const { signal } = this.#closed
    const { Warning: warnings, Normal: others } = this.#queued
    do {
      this.#refilledAt = Math.max(this.#refilledAt, performance.now()) + INTERVAL_MS
      await pause(Math.max(0, this.#refilledAt - BURST * INTERVAL_MS - performance.now()), signal)
      const event = warnings.shift() ?? others.shift()
      const path = `/api/v1/namespaces/${event?.metadata.namespace}/events`
      await this.client.create(path, event, { signal }).catch((error: unknown) => {
        if (!signal.aborted) this.source.onError?.(error)
      })
    } while (warnings.length + others.length > 0 && !signal.aborted)
    this.#sending = undefined
  }
}

function eventOf({ apiVersion, kind, metadata }: KubeObject, details: EventDetails, source: EventSource) {
  const { name, namespace, uid } = metadata
  const now = new Date().toISOString().replace(/\.\d+/, '')
  return {
    apiVersion: 'v1',
    kind: 'Event',
    // The Events of an object that has no namespace belong in "default".
    metadata: { generateName: 'certlet-', namespace: namespace ?? 'default' },
    involvedObject: { apiVersion, kind, name, namespace, uid },
    type: details.type,
    reason: truncate(details.reason, MAX_NAME_BYTES),
    message: truncate(details.message, MAX_MESSAGE_BYTES),
    source: { component: source.component },
    reportingComponent: source.component,
    reportingInstance: truncate(source.instance, MAX_NAME_BYTES),
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  }
}

/** Cuts only between characters. */
function truncate(text: string, bytes: number): string {
  if (Buffer.byteLength(text) <= bytes) return text
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(bytes - Buffer.byteLength('…')))
  return `${text.slice(0, read)}…`
}
