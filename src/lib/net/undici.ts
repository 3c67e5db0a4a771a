// undici's index also loads fetch, WebSocket, caches and mocks, so only the client is imported. Load this file lazily.
import type { Socket } from 'node:net'
import { setFlagsFromString } from 'node:v8'
import connect from 'undici/lib/api/api-connect.js'
import request from 'undici/lib/api/api-request.js'
import Client from 'undici/lib/dispatcher/client.js'
import { SECOND } from '../duration.js'
import { connectionClosed } from './failures.js'

// undici's parser is WebAssembly. Optimising it takes V8 60 ms and 35 MB on Node 20, and the process waits for that
// before it exits. The unoptimised parser is fast enough.
setFlagsFromString('--no-wasm-dynamic-tiering --no-wasm-tier-up')

/** As in Go's HTTP client. */
const IDLE_MS = 90 * SECOND

/** One HTTP/1.1 connection, on the socket that `open` returns. The caller sets the time limits. */
export function createClient(origin: string, open: () => Promise<Socket>): Client {
  const client = new Client(origin, {
    headersTimeout: 0,
    bodyTimeout: 0,
    keepAliveTimeout: IDLE_MS,
    connect(_options, done) {
      open().then(
        // Given a closed socket, undici would ask for another without end.
        (socket) => (socket.destroyed ? done(socket.errored ?? connectionClosed(), null) : done(null, socket)),
        (error) => done(error, null),
      )
    },
  })
  return Object.assign(client, { request, connect })
}
