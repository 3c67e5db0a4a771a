import { once } from 'node:events'
import { createServer, request } from 'node:http'
import { createServer as createTlsServer } from 'node:https'
import { connect } from 'node:net'

/**
 * An HTTP proxy that reaches loopback alone. `hosts` maps a name or an address to a loopback address; any other host
 * that is not loopback itself gets 502, and one in `forbidden` 403. A tunnel to the default of `--check-host` is
 * granted, and ends at once. With `tls` ({ cert, key }) it is an https:// proxy.
 * `url` holds no credentials. `seen` has every "host:port" that was asked for, and `refused` those with a bad login.
 */
export async function startProxy({ credentials, hosts = {}, forbidden = [], tls } = {}) {
  const seen = []
  const refused = []
  const sockets = new Set()
  const track = (socket) => {
    sockets.add(socket)
    return socket.on('error', () => undefined).on('close', () => sockets.delete(socket))
  }

  function route({ headers }, hostname, port) {
    seen.push(`${hostname}:${port}`)
    const login =
      credentials && `Basic ${Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')}`
    if (login && headers['proxy-authorization'] !== login) {
      refused.push(seen.at(-1))
      return { status: 407 }
    }
    const name = hostname.replace(/^\[|\]$/g, '')
    if (forbidden.includes(name)) return { status: 403 }
    if (name === 'registry.k8s.io' && !hosts[name]) return { status: 200 }
    const host = hosts[name] ?? name
    return /^(127(\.\d+){3}|::1|localhost)$/.test(host) ? { host, port: Number(port) } : { status: 502 }
  }

  const server = tls ? createTlsServer(tls) : createServer()
  server.on('connection', track)
  server.on('request', (incoming, reply) => {
    if (!URL.canParse(incoming.url)) return reply.writeHead(400).end()
    const url = new URL(incoming.url)
    const { status, host, port } = route(incoming, url.hostname, url.port || 80)
    if (status) return reply.writeHead(status, { 'content-type': 'text/html' }).end('<h1>Not forwarded</h1>')
    const { 'proxy-authorization': _, ...headers } = incoming.headers
    const upstream = request({
      host,
      port,
      method: incoming.method,
      path: url.pathname + url.search,
      headers,
      agent: false,
    })
    upstream.on('socket', track).on('error', () => (reply.headersSent ? reply.destroy() : reply.writeHead(502).end()))
    upstream.on('response', (response) => response.pipe(reply.writeHead(response.statusCode, response.headers)))
    incoming.pipe(upstream)
  })
  server.on('connect', (incoming, client, head) => {
    const refuse = (status) => client.end(`HTTP/1.1 ${status} No\r\nProxy-Authenticate: Basic realm="test"\r\n\r\n`)
    const { status, host, port } = route(incoming, ...(/^(.*):(\d+)$/.exec(incoming.url) ?? []).slice(1))
    track(client)
    if (status) return refuse(status)
    const upstream = track(connect({ host, port, noDelay: true }))
    const unreachable = () => refuse(502)
    client.on('close', () => upstream.destroy())
    upstream.once('error', unreachable).once('connect', () => {
      upstream.off('error', unreachable).on('error', () => client.destroy())
      client.write('HTTP/1.1 200 Connection established\r\n\r\n')
      upstream.write(head)
      client.pipe(upstream).pipe(client)
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')

  return {
    url: `${tls ? 'https' : 'http'}://127.0.0.1:${server.address().port}`,
    seen,
    refused,
    async close() {
      for (const socket of sockets) socket.destroy()
      await new Promise((resolve) => server.close(resolve))
    },
  }
}
