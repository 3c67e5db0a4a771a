// JSON over HTTP: routes, refusals, and reading and writing bodies.

import type { IncomingMessage, ServerResponse } from 'node:http'
import { SECOND } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'

/** An error that is sent to the client, with an HTTP status. Any other error becomes a 500 with no details. */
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

export const forbidden = (code: string, message: string, hint: string) => new Refusal(403, code, message, hint)

export interface RouteRequest {
  /** Parsed JSON, not yet validated. */
  body: unknown
  /** The address of the connection, normalised. Headers such as X-Forwarded-For are ignored. */
  source: string
}

/** Answers a POST of JSON with JSON. */
export type Route = (request: RouteRequest) => Promise<object>

export interface Reply {
  status: number
  body: string
  headers?: Record<string, string | number>
}

/** How much of an oversized body is read. A client that is cut off while sending would lose the response. */
const MAX_DISCARDED = 1024 * 1024

export const jsonReply = (document: object, status = 200): Reply => ({ status, body: `${JSON.stringify(document)}\n` })

export function refusalReply({ status, code, message, hint, retryAfterMs }: Refusal): Reply {
  const headers = {
    ...(retryAfterMs !== undefined && { 'retry-after': Math.max(1, Math.ceil(retryAfterMs / SECOND)) }),
    ...(code === 'unauthenticated' && { 'www-authenticate': 'Bearer' }),
  }
  return { ...jsonReply({ error: { code, message, hint } }, status), headers }
}

export function send(response: ServerResponse, { status, body, headers }: Reply, closeAfter: boolean): void {
  if (closeAfter) response.shouldKeepAlive = false
  response.writeHead(status, {
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(body),
    'cache-control': 'no-store',
    ...headers,
  })
  response.end(body)
}

export const bearerOf = ({ headers }: IncomingMessage): string | undefined =>
  /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1]

export async function readJson(request: IncomingMessage, maxBytes: number): Promise<unknown> {
  const bytes = await readBody(request, maxBytes)
  try {
    return JSON.parse(bytes.toString())
  } catch {
    // The parser's message quotes the body, which may hold a token.
    throw new Refusal(400, 'bad-json', 'the body is not JSON', 'Send one JSON document in UTF-8.')
  }
}

function readBody(request: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const tooLarge = () => reject(new Refusal(413, 'too-large', `the body exceeds ${maxBytes} bytes`, 'Send less.'))
    if (Number(request.headers['content-length']) > MAX_DISCARDED) return tooLarge()
    const chunks: Buffer[] = []
    let size = 0
    request.on('data', (chunk: Buffer) => {
      size += chunk.length
      if (size <= maxBytes) chunks.push(chunk)
      else if (size > MAX_DISCARDED) tooLarge()
    })
    request.on('end', () => (size > maxBytes ? tooLarge() : resolve(Buffer.concat(chunks))))
    request.on('close', () => {
      if (!request.complete) reject(new Refusal(408, 'cut-short', 'the body did not arrive in full', 'Send it again.'))
    })
  })
}
