import type { IncomingMessage, ServerResponse } from 'node:http'
import { SECOND } from '../../lib/duration.js'
import { Refusal } from './route.js'

export interface Reply {
  status: number
  body: string
  headers?: Record<string, string | number>
}

/** Closing on a client that is still sending loses the answer, so this much of a body is read in vain. */
const MAX_DISCARDED = 1024 * 1024

export const jsonReply = (document: object, status = 200): Reply => ({ status, body: `${JSON.stringify(document)}\n` })

export function refusalReply({ status, code, message, hint, retryAfterMs }: Refusal): Reply {
  const headers = {
    ...(retryAfterMs !== undefined && { 'retry-after': Math.max(1, Math.ceil(retryAfterMs / SECOND)) }),
    ...(code === 'unauthenticated' && { 'www-authenticate': 'Bearer' }),
  }
  return { ...jsonReply({ error: { code, message, hint } }, status), headers }
}

export function send(response: ServerResponse, { status, body, headers }: Reply, isLast: boolean): void {
  if (isLast) response.shouldKeepAlive = false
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
    // The parser's own words quote the body, which may hold a token.
    throw new Refusal(400, 'bad-json', 'the body is not JSON', 'Send one JSON document in UTF-8.')
  }
}

function readBody(request: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const tooLarge = () => reject(new Refusal(413, 'too-large', `the body passes ${maxBytes} bytes`, 'Send less.'))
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
