import { CertletError } from '../../lib/errors.js'

/** An error that the caller is told, with an HTTP status. Any other becomes a 500 that says nothing. */
export class Refusal extends CertletError {
  constructor(
    readonly status: number,
    code: string,
    message: string,
    hint: string,
    readonly retryAfterMs?: number,
  ) {
    super(code, message, hint)
  }
}

export interface Call {
  /** Parsed JSON, not yet validated. */
  body: unknown
  /** The address of the connection, normalised. No header is believed. */
  source: string
}

/** Answers a POST of JSON with JSON. */
export type Route = (call: Call) => Promise<object>
