import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest'
import { openControlPlanes } from '../../../src/features/cluster-certs/access/control-planes.js'
import { withCluster } from '../../../src/features/cluster-certs/access/flags.js'
import { Lease, markFinished, markStarted } from '../../../src/features/cluster-certs/access/lease.js'
import { scratch } from '../../support/cli.js'
import { kubeadmCluster, startKubeadmCluster } from '../../support/kubeadm.js'
import { connectionLost, connectTo, sandboxNode } from '../../support/local-node.js'

afterEach(() => vi.unstubAllEnvs())

/** Opens the control planes as a command would, with a kubeconfig in the shell that must not be read. */
function opened({ box }, { named = [], dir = scratch(), lock = true }, work) {
  vi.stubEnv('HOME', box.home)
  vi.stubEnv('KUBECONFIG', join(box.home, '.ssh/config'))
  return withCluster({ dir, timeout: '30s', 'control-plane': named }, async (context) => {
    const controlPlanes = await openControlPlanes(context, { lock })
    return Promise.resolve(work?.(controlPlanes, context)).finally(() => controlPlanes.close())
  })
}

function folderWith(nodes) {
  const dir = scratch()
  writeFileSync(join(dir, 'certlet.yaml'), JSON.stringify({ version: 1, nodes }))
  return dir
}

const entryOf = ({ name, kubeletPort }, more = {}) => ({ name, kubeletPort, ...more })
const names = (items) => items.map(({ spec }) => spec.name)
const nodeObject = (name, address, labels = {}) => ({
  metadata: { name, labels },
  status: { addresses: [{ type: 'InternalIP', address }] },
})

describe('two control planes and a worker', () => {
  let cluster: Awaited<ReturnType<typeof startKubeadmCluster>>
  beforeAll(async () => {
    cluster = await startKubeadmCluster({ controlPlanes: 2, workers: 1 })
  })
  afterEach(() => {
    for (const { apiServer } of cluster.controlPlanes) apiServer.intercept = () => undefined
  })
  afterAll(() => cluster.close())

  test('one address leads to all nodes, under their own names, and nothing is written here', async () => {
    const dir = scratch()
    await opened(cluster, { named: [`root@${cluster.cp.address}`], dir }, async (controlPlanes, context) => {
      const { workers, unseen, apiError } = await controlPlanes.discover()
      const [first] = controlPlanes.members
      expect(names(controlPlanes.members)).toEqual(['node-1', 'node-2'])
      expect(first.pki.facts.listener).toBeDefined()
      expect({ unseen, apiError }).toEqual({ unseen: [], apiError: undefined })
      const spec = { name: 'node-3', user: 'root', role: 'worker', kubeletPort: cluster.worker.kubeletPort }
      expect(workers).toMatchObject([{ spec, nodeName: 'node-3', isClaim: true }])
      expect(await context.connections.use(first.spec, async (node) => node)).toBe(first.node)
      expect(context.cluster.node('node-3')?.internalIp).toBe(cluster.worker.address)

      // The other control plane answers for one whose etcd member is cut off.
      cluster.cp.apiServer.intercept = () => [500, {}]
      expect(await controlPlanes.api.get('/api')).toMatchObject({ kind: 'APIVersions' })
    })
    expect(readdirSync(dir)).toEqual([])
  })

  test("a Node cannot make another's host a control plane, and every page is read", async () => {
    const impostor = nodeObject('impostor', cluster.controlPlanes[1].address, { 'node-role.kubernetes.io/master': '' })
    // Large enough to travel compressed.
    const windows = nodeObject('win', '192.0.2.9', { 'kubernetes.io/os': 'windows', padding: 'x'.repeat(600_000) })
    cluster.cp.apiServer.intercept = ({ path, query }) => {
      if (path !== '/api/v1/nodes') return undefined
      return [200, query.has('continue') ? { items: [windows] } : { metadata: { continue: 'a' }, items: [impostor] }]
    }
    await opened(cluster, { named: ['node-1'], lock: false }, async (controlPlanes) => {
      expect((await controlPlanes.discover()).unseen).toMatchObject([{ name: 'win', reason: 'windows' }])
      expect(names(controlPlanes.members)).toEqual(['node-1'])
      expect(controlPlanes.unreachable).toMatchObject([
        { spec: { name: 'impostor' }, error: { code: 'not-that-node' } },
      ])
    })
  })

  test('a list goes on in smaller pages once a page is too large for a script to print', async () => {
    const asked = []
    // Nothing compresses this, and it is over the limit of 4 MiB.
    const padding = randomBytes(3_200_000).toString('base64')
    cluster.cp.apiServer.intercept = ({ path, query }) => {
      if (!path.endsWith('/things')) return undefined
      asked.push(String(query))
      if (!query.has('continue')) return [200, { metadata: { continue: 'a' }, items: [1] }]
      return [200, { items: [2], ...(query.get('limit') !== '50' && { padding }) }]
    }
    await opened(cluster, { named: ['node-1'], lock: false }, async ({ api }) => {
      expect(await api.list('/api/v1/things', (item) => item)).toEqual([1, 2])
    })
    expect(asked).toEqual(['limit=250', 'limit=250&continue=a', 'limit=50&continue=a'])
  })

  test('reads that wait share a script, and each gets its own answer; a write or a failure gets its own', async () => {
    const asked = []
    cluster.cp.apiServer.intercept = ({ method, path }) => {
      if (!path.startsWith('/things/')) return undefined
      const isFirstTry = !asked.includes(`${method} ${path}`)
      asked.push(`${method} ${path}`)
      if (path === '/things/flaky' && isFirstTry) return [500, {}]
      return path === '/things/gone' ? [404, {}] : [200, { metadata: { name: path } }]
    }
    await opened(cluster, { named: ['node-1'], lock: false }, async ({ api, members: [{ node }] }) => {
      // The script reads this machine's clock, so a busy machine would end it early.
      const run = node.run.bind(node)
      const scripts = vi.spyOn(node, 'run').mockImplementation((script, parameters) => {
        return run({ ...script, sources: [...script.sources, 'read_clock() { now=0; }\n'] }, parameters)
      })
      const paths = ['a', "it's", 'gone', 'flaky', 'b'].map((name) => `/things/${name}`)
      const found = await Promise.all([...paths.map((path) => api.find(path)), api.update('/things/c', {})])
      expect(found.map((one) => one?.metadata.name)).toEqual([...paths.with(2, undefined), '/things/c'])
      expect(asked).toEqual([...paths.map((path) => `GET ${path}`), 'GET /things/flaky', 'PUT /things/c'])
      expect(scripts).toHaveBeenCalledTimes(3)
    })
  })

  test('in a folder without a CA, an alias is a claim, and a Node that it lacks is not dialled', async () => {
    const { cp, worker } = cluster
    const nodes = [entryOf(cp, { role: 'control-plane' }), entryOf(worker, { name: 'alias', target: worker.address })]
    const dir = folderWith([...nodes, { name: 'enrolled', managedBy: 'agent' }])
    await opened(cluster, { dir }, async (controlPlanes) => {
      const { workers, unseen } = await controlPlanes.discover()
      expect(workers).toMatchObject([{ spec: { name: 'alias' }, nodeName: 'node-3', isClaim: true }])
      expect(unseen).toMatchObject([
        { name: 'enrolled', reason: 'no-login' },
        { name: 'node-2', reason: 'not-in-folder', role: 'control-plane' },
      ])
    })
  })

  test('a folder that is pinned to another cluster is refused', async () => {
    const dir = folderWith([entryOf(cluster.cp, { role: 'control-plane' })])
    mkdirSync(join(dir, 'state'))
    writeFileSync(join(dir, 'state/cluster.json'), '{"version":1,"uid":"other","apiEndpoint":"","serviceRanges":[]}')
    const discovering = opened(cluster, { dir, lock: false }, (controlPlanes) => controlPlanes.discover())
    await expect(discovering).rejects.toMatchObject({ code: 'other-cluster' })
  })

  test('a worker, and a machine that is named twice, are refused and left as they were', async () => {
    const { cp, worker } = cluster
    await expect(opened(cluster, { named: [worker.name] })).rejects.toThrow('node-3 is not a control plane')
    expect(existsSync(join(worker.pkiDir, 'certlet'))).toBe(false)
    await expect(opened(cluster, { named: [cp.name, cp.address] })).rejects.toThrow('both lead to the node node-1')
  })
})

test('an expired cluster costs no request, and an unfinished renewal is remembered on the node', async () => {
  const cluster = await kubeadmCluster({ workers: 1 })
  const { cp, worker } = cluster
  const dir = folderWith([entryOf(cp, { role: 'control-plane' }), entryOf(worker)])
  await cluster.expire()
  await opened(cluster, { dir }, async (controlPlanes) => {
    const before = cp.commands
    const { workers, apiError } = await controlPlanes.discover()
    expect(cp.commands).toBe(before)
    expect(apiError?.message).toContain('node-1: its admin.conf expired on')
    expect(workers).toMatchObject([{ nodeName: 'node-2', isClaim: false }])
    expect(controlPlanes.members[0].unfinishedSince).toBeUndefined()
    await markStarted(controlPlanes.members[0].node, false)
  })
  await opened(cluster, { dir }, async (controlPlanes) => {
    expect(controlPlanes.members[0].unfinishedSince).toBeInstanceOf(Date)
    await markFinished(controlPlanes.members[0].node)
  })
  expect(existsSync(join(cp.pkiDir, 'certlet'))).toBe(false)
})

describe('the lease', () => {
  async function leased() {
    const node = await sandboxNode()
    mkdirSync(join(node.root, 'etc/kubernetes'), { recursive: true })
    const link = { drops: 0 }
    const intercept = (script, send) => (link.drops-- > 0 ? Promise.reject(connectionLost()) : send(script))
    const remote = await connectTo(node, { intercept })
    remote.transport.sessionPid = process.pid
    remote.options.leaseMs = 600_000
    const lease = new Lease(remote)
    await lease.take()
    return { remote, link, lease, file: join(node.pkiDir, 'certlet/lease') }
  }

  test('is taken again after a reconnect, once for all the scripts that were cut off', async () => {
    const { remote, link, lease, file } = await leased()
    const connect = vi.spyOn(remote.options, 'connect').mockResolvedValue({ ...remote.transport })
    rmSync(file)
    link.drops = 2
    await Promise.all([remote.run({ entry: ':' }), remote.run({ entry: ':' })])
    expect(connect).toHaveBeenCalledOnce()
    expect(readFileSync(file, 'utf8')).toContain(`process ${process.pid} on`)
    await lease.release()
    expect(existsSync(file)).toBe(false)
  })

  test('of another run is named, and stays', async () => {
    const { remote, lease, file } = await leased()
    const theirs = readFileSync(file, 'utf8').replace(/^\S+ (\S+ \S+) .*/, 'other $1 process 7 on laptop')
    writeFileSync(file, theirs)
    const impatient = (script) => script.replace('pause 0.2', ':')
    const { run } = remote.transport
    remote.transport.run = (script) => run(impatient(script))
    await expect(new Lease(remote).take()).rejects.toThrow('another run is working on this node (process 7 on laptop)')
    await lease.release()
    expect(readFileSync(file, 'utf8')).toBe(theirs)
  })
})
