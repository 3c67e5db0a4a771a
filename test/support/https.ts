import { request } from 'node:https'
import { text } from 'node:stream/consumers'
import { connect } from 'node:tls'

/** One request on a connection of its own, verified against `ca`. A `body` makes it a POST. */
export function ask(url, { ca, body, bearer, ...options } = {}) {
  const headers = { ...(bearer && { authorization: `Bearer ${bearer}` }), ...options.headers }
  const method = body === undefined ? 'GET' : 'POST'
  return new Promise((resolve, reject) => {
    request(url, { ca, method, agent: false, ...options, headers }, async (response) => {
      const content = await text(response)
      const json = response.headers['content-type'] === 'application/json' && content ? JSON.parse(content) : undefined
      resolve({ status: response.statusCode, headers: response.headers, text: content, json })
    })
      .on('error', reject)
      .end(typeof body === 'object' ? JSON.stringify(body) : body)
  })
}

/** The server's certificate. Rejects unless it verifies against `ca`. */
export function verifiedCertificate(url, ca) {
  const { hostname: host, port } = new URL(url)
  return new Promise((resolve, reject) => {
    const socket = connect({ host, port: Number(port), ca }, () => {
      resolve(socket.getPeerX509Certificate())
      socket.end()
    }).on('error', reject)
  })
}
