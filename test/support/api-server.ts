import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'
import { stringify } from 'yaml'
import { collection, failure, History, selects, stored } from './api-store.js'
import { scratch } from './cli.js'
import { CA_EXTENSIONS, openssl, opensslCertificate } from './openssl.js'

export const TOKEN = 's3cret-token'
export const base64 = (text) => Buffer.from(text).toString('base64')

let made: Record<'ca' | 'server' | 'client', { pem: string; key: string }> | undefined

/** A cluster's CA, its API server's certificate, and a client's for the user "admin". */
export function clusterPki() {
  if (made) return made
  const ca = opensslCertificate({ subject: '/CN=kubernetes', extensions: CA_EXTENSIONS })
  const extensions = ['subjectAltName=IP:127.0.0.1,DNS:api.example.com']
  const server = opensslCertificate({ subject: '/CN=kube-apiserver', issuer: ca, extensions })
  const client = opensslCertificate({ subject: '/CN=admin', issuer: ca, extensions: ['extendedKeyUsage=clientAuth'] })
  made = { ca, server, client }
  return made
}

/** What kube-controller-manager makes of an approved CSR. `options` are for `openssl x509`. */
export function signClientRequest(request, options = []) {
  const { pem, key } = clusterPki().ca
  const args = [...'x509 -req -in request -CA pem -CAkey key -extfile usage'.split(' '), ...options]
  return openssl(args, { request, pem, key, usage: 'extendedKeyUsage=clientAuth' })
}

/** `addresses` maps a type, such as InternalIP, to one address or several. */
export function nodeObject(name, addresses = {}, labels = {}) {
  const entries = Object.entries(addresses).flatMap(([type, all]) => [all].flat().map((address) => ({ type, address })))
  return { metadata: { name, labels }, status: { addresses: entries } }
}

export function podObject(name, nodeName, ready = true) {
  const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False' }]
  const metadata = { name, namespace: 'default', uid: randomUUID() }
  return { metadata, spec: { nodeName }, status: { phase: 'Running', conditions } }
}

/** A Ready pod with one container, which has this probe. */
export function probedPod(name, nodeName, probe = { readinessProbe: {} }) {
  const pod = podObject(name, nodeName)
  pod.spec.containers = [probe]
  pod.status.conditions[0].lastTransitionTime = '2026-01-01T00:00:00Z'
  return pod
}

export const setReady = (pod, ready) => Object.assign(pod.status.conditions[0], { status: ready ? 'True' : 'False' })

export { failure }

export function kubeconfigText(cluster, user, name = 'test') {
  const contexts = [{ name, context: { cluster: name, user: name } }]
  const entries = { clusters: [{ name, cluster }], users: [{ name, user }], contexts }
  return stringify({ apiVersion: 'v1', kind: 'Config', 'current-context': name, ...entries })
}

/**
 * A stand-in for the API server, on loopback until the test ends. Change its fields to change its answers.
 * `intercept` sees each request first, and may return `{ status, headers, body }`, or "hang".
 * Watches see what is written through the API, and what a test changes in `objects` or `nodes`.
 */
export async function startApiServer(fields = {}) {
  const { ca, server: own } = { ...clusterPki(), ...fields.pki }
  const server = createServer({ cert: own.pem, key: own.key, ca: ca.pem, requestCert: true, rejectUnauthorized: false })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const api = {
    url: `https://127.0.0.1:${server.address().port}`,
    dir: scratch(),
    uid: randomUUID(),
    prefix: '',
    token: TOKEN,
    nodes: [],
    pods: [],
    /** By path. They can be read, listed, created, replaced and deleted. */
    objects: {},
    /** Undefined for a cluster that has no ServiceCIDR objects. */
    serviceCidrs: ['10.96.0.0/16'],
    clusterIPs: ['10.96.0.1'],
    /** The answer to a SelfSubjectAccessReview. It does not restrict other requests. */
    allows: (_attributes) => true,
    /** Given an approved CSR's request, returns what to add to its status. */
    sign: (request) => ({ certificate: base64(signClientRequest(request)) }),
    /** Who a CSR that is created through the API comes from, unless its spec says. */
    requester: { username: 'admin', groups: ['system:authenticated'] },
    /** For TokenReviews: `{ username, groups }` by token. */
    users: {},
    /** The answer to a SubjectAccessReview, given its spec. */
    permits: (_spec) => false,
    intercept: (_request) => undefined,
    requests: [],
    connections: 0,
    ...fields,
    /** Writes a kubeconfig for this server, and returns its path. */
    kubeconfig({ cluster = {}, user = { token: TOKEN } } = {}) {
      const path = join(api.dir, `${randomUUID()}.conf`)
      const here = { server: api.url + api.prefix, 'certificate-authority-data': base64(ca.pem) }
      writeFileSync(path, kubeconfigText({ ...here, ...cluster }, user))
      return path
    },
    /** The objects of a collection, such as /api/v1/events. */
    list: (path) => collection(api, path),
    /** The open watches: `{ path, response }`. */
    watches: new Set(),
    /** Ends every watch: by closing its socket, or with `how` "end" by ending its response. */
    dropWatches: (how = 'destroy') => history.drop(how),
    /** Forgets all changes so far, even those not yet sent. Watches get a 410, as an "event" or as a "status". */
    compact: (as = 'event') => history.compact(as),
    /** Drops every connection from now on. The port stays bound, so that no other test's server can take it. */
    die() {
      server.prependListener('secureConnection', (socket) => socket.destroy())
      server.closeAllConnections()
    },
  }
  const history = new History(api)
  server.on('secureConnection', () => api.connections++)
  server.on('request', async (incoming, response) => {
    const { method, url, headersDistinct: headers, socket } = incoming
    const body = method === 'GET' ? undefined : JSON.parse((await text(incoming).catch(() => '')) || 'null')
    const { pathname: path, searchParams: query } = new URL(url, api.url)
    const user = socket.authorized ? socket.getPeerCertificate().subject.CN : undefined
    const request = { method, path, query, body, headers, user, servername: socket.servername }
    api.requests.push(request)
    const reply = api.intercept(request) ?? answer(api, history, request)
    if (reply === 'hang') return
    if (reply.stream) return reply.stream(response)
    response.writeHead(reply.status ?? 200, reply.headers)
    response.end(typeof reply.body === 'string' ? reply.body : JSON.stringify(reply.body))
  })
  onTestFinished(() => {
    server.close()
    server.closeAllConnections()
  })
  return api
}

function answer(api, history, request) {
  const { path, query, headers, user } = request
  if (!user && headers.authorization?.[0] !== `Bearer ${api.token}`) return failure(401, 'Unauthorized')
  if (query.has('watch')) return history.watch(request)
  const page = (items) => {
    const start = Number(query.get('continue')?.replace('after+/', '') ?? 0)
    const end = start + Number(query.get('limit') ?? items.length)
    const metadata = end < items.length ? { continue: `after+/${end}` } : {}
    return {
      body: { metadata: { ...metadata, resourceVersion: history.listed(start) }, items: items.slice(start, end) },
    }
  }
  const routes = {
    '/api/v1/namespaces/kube-system': () => ({ body: { metadata: { uid: api.uid } } }),
    '/api/v1/namespaces/default/services/kubernetes': () => ({ body: { spec: { clusterIPs: api.clusterIPs } } }),
    '/api/v1/nodes': () => page(api.nodes.filter((node) => selects(query, node))),
    '/apis/authentication.k8s.io/v1/tokenreviews': () => {
      const found = Object.hasOwn(api.users, request.body.spec.token) && api.users[request.body.spec.token]
      return { status: 201, body: { status: found ? { authenticated: true, user: found } : { user: {} } } }
    },
    '/apis/authorization.k8s.io/v1/subjectaccessreviews': () => ({
      status: 201,
      body: { status: { allowed: api.permits(request.body.spec) } },
    }),
    '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews': () => ({
      body: { status: { allowed: api.allows(request.body.spec.resourceAttributes) } },
    }),
    '/api/v1/pods': () =>
      page(api.pods.filter(({ spec }) => query.get('fieldSelector') === `spec.nodeName=${spec.nodeName}`)),
    '/apis/networking.k8s.io/v1/servicecidrs': () => api.serviceCidrs && page([{ spec: { cidrs: api.serviceCidrs } }]),
  }
  const route = path.startsWith(api.prefix) ? routes[path.slice(api.prefix.length)] : undefined
  const node = api.nodes.find(({ metadata }) => path === `/api/v1/nodes/${metadata?.name}`)
  if (node) return { body: node }
  return (
    route?.() ?? stored(api, history, request, page) ?? failure(404, 'the server could not find the requested resource')
  )
}
