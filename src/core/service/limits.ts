import { SECOND } from '../../lib/duration.js'

export const LIMITS = {
  bodyBytes: 64 * 1024,
  headerBytes: 16 * 1024,
  handshakeMs: 10 * SECOND,
  headersMs: 10 * SECOND,
  /** Headers and body together. */
  requestMs: 20 * SECOND,
  /** Between two requests. */
  idleMs: 5 * SECOND,
  /** For the requests in flight at a stop. Kubernetes kills after 30 s. */
  stopMs: 25 * SECOND,
  connections: 1024,
  requestsPerConnection: 100,
  /** Requests a second from one address. Zero lifts this limit and the next. */
  ratePerSource: 50,
  connectionsPerSource: 256,
}
export type Limits = typeof LIMITS

/** An address may use up this many seconds of its rate at once. */
export const BURST_SECONDS = 10
