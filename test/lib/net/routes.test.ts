// certlet's clients, each through a proxy. Loopback is always direct, so the servers go by names that only it knows.
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { VaultClient } from '../../../src/core/authority/vault/client.js'
import { routeToVault } from '../../../src/core/authority/vault/environment.js'
import { EnrollmentClient } from '../../../src/features/enrollment/agent/client.js'
import { awaitNode } from '../../../src/features/enrollment/agent/join.js'
import { inClusterConfig } from '../../../src/lib/kube/in-cluster.js'
import { Informer, TIMING } from '../../../src/lib/kube/informer.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { proxyText } from '../../../src/lib/net/proxy.js'
import { routeFromEnvironment } from '../../../src/lib/net/route.js'
import { IDENTITY, newCa, serverPair, standInService } from '../../features/enrollment/agent/stand-in-service.js'
import { base64, clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised, scratch } from '../../support/cli.js'
import { startProxy } from '../../support/proxy.js'
import { connect, failureOf, NAMESPACE, NODES, soon } from '../kube/support.js'

afterEach(() => {
  vi.unstubAllEnvs()
  vi.restoreAllMocks()
})

const credentials = { user: 'ops', password: 's3cret @:%$"\\' }
const hosts = { 'api.example.com': '127.0.0.1', 'service.test': '127.0.0.1' }
const ca = newCa()
let mistakes = 0

async function proxyWith(options) {
  const proxy = await startProxy({ credentials, hosts, ...options })
  onTestFinished(proxy.close)
  const login = (password) => proxyText({ url: new URL(proxy.url), credentials: { ...credentials, password } })
  // A refusal is remembered for the whole process, and a port may come up twice.
  return { ...proxy, right: login(credentials.password), wrong: login(`s3cret-${mistakes++}`) }
}

async function plainServer(serve) {
  const server = createServer(serve)
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

describe('Kubernetes', () => {
  async function scene(options) {
    const [api, proxy] = await Promise.all([startApiServer(), proxyWith(options)])
    const server = api.url.replace('127.0.0.1', 'api.example.com')
    return { api, proxy, server, kubeconfig: (cluster) => api.kubeconfig({ cluster: { server, ...cluster } }) }
  }

  test('is read and watched through HTTPS_PROXY, and never sees its password', async () => {
    const { api, proxy, server, kubeconfig } = await scene()
    vi.stubEnv('HTTPS_PROXY', proxy.right)
    const nodes = new Informer(await connect(kubeconfig()), NODES, { keep: (node) => node })
    onTestFinished(() => nodes.close())
    await nodes.synced
    api.nodes.push(nodeObject('late'))
    await soon(() => expect([...nodes.items.keys()]).toEqual(['late']))
    expect(new Set(proxy.seen)).toEqual(new Set([new URL(server).host]))
    expect(api.requests.filter(({ headers }) => headers['proxy-authorization'])).toEqual([])
  })

  test('proxy-url wins over the environment, holds for loopback, and is told to a plugin', async () => {
    const { api, proxy } = await scene()
    vi.stubEnv('HTTPS_PROXY', 'no good').stubEnv('NO_PROXY', '*')
    const cluster = { 'proxy-url': proxy.right }
    await (await connect(api.kubeconfig({ cluster }))).get(NAMESPACE)
    expect(proxy.seen).toEqual([new URL(api.url).host])
    const exec = { apiVersion: 'client.authentication.k8s.io/v1', command: 'login', provideClusterInfo: true }
    const { plugin } = await loadKubeconfig({ kubeconfig: api.kubeconfig({ cluster, user: { exec } }) })
    expect(plugin.cluster).toMatchObject(cluster)
    const bad = await failureOf(connect(api.kubeconfig({ cluster: { 'proxy-url': 'http://me:s3cret' } })))
    expect(bad.message).toMatch(/cluster "test": proxy-url has no valid host and port$/)
  })

  test('a joining node waits for its Node through the proxy, but not with a wrong password', async () => {
    const { api, proxy, kubeconfig } = await scene()
    api.nodes.push(nodeObject('worker'))
    const place = { name: 'worker', kubeconfigPath: kubeconfig() }
    vi.stubEnv('HTTPS_PROXY', proxy.right)
    await awaitNode(place, 60_000)
    vi.stubEnv('HTTPS_PROXY', proxy.wrong)
    await expect(awaitNode(place, 60_000)).rejects.toMatchObject({ code: 'proxy-credentials' })
  })

  test("a pod's login follows the environment", async () => {
    const dir = scratch()
    for (const file of ['token', 'ca.crt']) writeFileSync(join(dir, file), 'x')
    const env = { KUBERNETES_SERVICE_HOST: '10.96.0.1', KUBERNETES_SERVICE_PORT: '443', https_proxy: 'proxy:1' }
    expect((await inClusterConfig(env, dir)).route.source).toBe('https_proxy')
    expect((await inClusterConfig({ ...env, NO_PROXY: '10.96.0.0/12' }, dir)).route).toBe('direct')
  })

  test('a wrong password is sent once, however many watches retry, and again only after a rest', async () => {
    const { proxy, server, kubeconfig } = await scene()
    vi.stubEnv('HTTPS_PROXY', proxy.wrong)
    const clients = await Promise.all([1, 2, 3].map(() => connect(kubeconfig())))
    const errors = []
    const handlers = { keep: (node) => node, onError: (error) => errors.push(error) }
    const watches = clients.map((client) => new Informer(client, NODES, handlers, { ...TIMING, firstPauseMs: 1 }))
    await soon(() => expect(errors.length).toBeGreaterThan(12))
    for (const watch of watches) watch.close()
    expect(proxy.refused).toHaveLength(1)
    expect(errors.at(-1)).toMatchObject({
      code: 'proxy-credentials',
      message: `cannot list nodes at ${server} through the proxy ${proxy.url} (from HTTPS_PROXY): the proxy refused the user name or password (HTTP 407)`,
    })
    vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 61_000)
    for (const client of clients) await failureOf(client.get(NAMESPACE))
    expect(proxy.refused).toHaveLength(2)
  })

  test.each([
    ['proxy-refused', { forbidden: ['api.example.com'] }, {}, /administrator/],
    ['proxy-upstream', { hosts: {} }, {}, /resolve and reach/],
    ['api-untrusted', {}, { 'certificate-authority-data': base64(ca.pem) }, /intercepts TLS/],
  ])('%s names the proxy and the way round it', async (code, options, cluster, hint) => {
    const { proxy, kubeconfig } = await scene(options)
    vi.stubEnv('https_proxy', proxy.right)
    const error = await failureOf((await connect(kubeconfig(cluster))).get(NAMESPACE))
    expect(error).toMatchObject({ code, hint: expect.stringMatching(hint) })
    expect(error.message).toContain(`through the proxy ${proxy.url} (from https_proxy)`)
    expect(error.hint).toContain('add api.example.com to NO_PROXY')
  })

  test("plain HTTP is forwarded, and a proxy's refusal is told from the server's", async () => {
    const answers = [
      [200, 'application/json'],
      [401, 'application/json'],
      [403, 'text/html'],
      [401, 'text/html'],
    ]
    const url = await plainServer((request, response) => {
      const [status, type] = answers.shift()
      response.writeHead(status, { 'content-type': type }).end(JSON.stringify([request.url, request.headers.host]))
    })
    const { proxy, kubeconfig } = await scene()
    const server = new URL(`${url.replace('127.0.0.1', 'api.example.com')}/base`)
    vi.stubEnv('HTTP_PROXY', proxy.right)
    const client = await connect(kubeconfig({ server: server.href }))
    expect(await client.get(NODES)).toEqual([`/base${NODES}`, server.host])
    for (const code of ['api-unauthorized', 'proxy-refused', 'proxy-credentials'])
      await expect(client.get(NODES)).rejects.toMatchObject({ code })
    // Through a tunnel, the proxy would have seen one request and not four.
    expect(proxy.seen).toHaveLength(4)
  })

  test('NODE_EXTRA_CA_CERTS vouches for an https:// proxy, and for a server whose CA is not named', async () => {
    const { pem, key } = serverPair(ca, 'IP:127.0.0.1')
    const [{ api, proxy, kubeconfig }, certlet] = await Promise.all([scene({ tls: { cert: pem, key } }), initialised()])
    api.nodes.push(nodeObject('worker', { InternalIP: '192.0.2.1' }))
    const path = kubeconfig({ 'certificate-authority-data': undefined })
    vi.stubEnv('HTTPS_PROXY', proxy.right)
    const untrusted = await failureOf((await connect(path)).get(NAMESPACE))
    expect([untrusted.code, proxy.seen]).toEqual(['proxy-unreachable', []])
    const NODE_EXTRA_CA_CERTS = join(scratch(), 'roots.pem')
    writeFileSync(NODE_EXTRA_CA_CERTS, ca.pem + clusterPki().ca.pem)
    await certlet.ok(['node', 'import', '--from-cluster', '--kubeconfig', path], {
      HTTPS_PROXY: proxy.right,
      NODE_EXTRA_CA_CERTS,
    })
    expect(readFileSync(join(certlet.dir, 'certlet.yaml'), 'utf8')).toContain('192.0.2.1')
  })
})

describe('Vault', () => {
  test('its own variables win and ignore NO_PROXY, but take no token abroad in the clear', () => {
    const sourceOf = (env, url = 'https://vault.test') => routeToVault(new URL(url), env).source
    expect(sourceOf({ HTTPS_PROXY: 'a' })).toBe('HTTPS_PROXY')
    expect(sourceOf({ HTTPS_PROXY: 'a', NO_PROXY: '*', VAULT_HTTP_PROXY: 'b' })).toBe('VAULT_HTTP_PROXY')
    expect(sourceOf({ VAULT_HTTP_PROXY: 'b', VAULT_PROXY_ADDR: 'c' })).toBe('VAULT_PROXY_ADDR')
    expect(() => sourceOf({ VAULT_PROXY_ADDR: 'c' }, 'http://127.0.0.1:8200')).toThrow('would travel unencrypted')
  })

  test('a redirect gets a route of its own', async () => {
    const pair = serverPair(ca, 'IP:127.0.0.1,DNS:service.test')
    const active = await standInService(pair, '', () => ({ body: { signed: true } }))
    const location = `https://service.test:${active.port}`
    const standby = await standInService(pair, '', () => ({ status: 307, headers: { location }, body: {} }))
    const proxy = await proxyWith()
    vi.stubEnv('HTTPS_PROXY', proxy.right)
    const client = new VaultClient({ address: new URL(standby.url), ca: ca.pem, login: 'token' })
    expect((await client.call('sign', {})).body).toEqual({ signed: true })
    expect(proxy.seen).toEqual([`service.test:${active.port}`])
  })
})

describe('the agent', () => {
  const greet = (server, HTTPS_PROXY, warn) => {
    const route = routeFromEnvironment(new URL(server), { HTTPS_PROXY })
    const patience = { timeoutMs: 60_000, waitMs: 200_000, progress: { warn } }
    return new EnrollmentClient(server, { cas: ca.pem, pins: [], tlsCas: '' }, route, patience).getChallenge()
  }

  test('waits for a service behind a proxy, but not for a wrong password or an intercepted line', async () => {
    const body = { challenge: 'c', keyType: 'p256', bundle: ca.pem }
    const service = await standInService(serverPair(ca, `DNS:service.test,${IDENTITY}`), '', () => ({ body }))
    const known = {}
    const proxy = await proxyWith({ hosts: known })
    const server = `https://service.test:${service.port}`
    const warn = vi.fn(() => Object.assign(known, hosts))
    expect(await greet(server, proxy.right, warn)).toEqual(body)
    await expect(greet(server, proxy.wrong, warn)).rejects.toMatchObject({ code: 'proxy-credentials' })
    const stranger = await standInService(serverPair(newCa('proxy'), 'DNS:service.test'), '', () => ({ body }))
    const { hint } = await failureOf(greet(`https://service.test:${stranger.port}`, proxy.right, warn))
    expect([hint, stranger.received]).toEqual([expect.stringContaining('intercepts TLS'), 0])
    expect(warn.mock.calls).toEqual([[expect.stringContaining('the proxy could not reach service.test')]])
  })
})
