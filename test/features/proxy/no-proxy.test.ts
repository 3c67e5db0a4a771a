import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test, vi } from 'vitest'
import { stringify } from 'yaml'
import { openContext } from '../../../src/core/context/context.js'
import { planNoProxy } from '../../../src/features/proxy/no-proxy/no-proxy.js'
import { noProxyMatcher } from '../../../src/lib/net/no-proxy.js'
import { failure, nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised, scratch } from '../../support/cli.js'

const LOOPBACK = ['localhost', '127.0.0.1', '::1']
const RECORD = 'state/networks.json'
const NODES = [
  { name: 'cp1', target: '10.0.0.1', role: 'control-plane', extraSans: ['*.api.corp.example'] },
  { name: 'w1', target: 'my-alias' },
  { name: 'w2', via: 'qga', target: '/run/w2.sock' },
]

let template: string
beforeAll(async () => {
  template = (await initialised()).dir
})

function folder(nodes = NODES) {
  const dir = scratch()
  cpSync(template, dir, { recursive: true })
  writeFileSync(join(dir, 'certlet.yaml'), stringify({ version: 1, nodes }))
  return dir
}

function plan(dir, { kubeconfig, extra = [], remember = true, byShell = false } = {}) {
  const kube = kubeconfig || byShell ? { kubeconfig, timeoutMs: 30_000 } : undefined
  const options = { dir, kube, askCluster: kube !== undefined, timeoutMs: 30_000, progress: { warn() {} } }
  return openContext(options, (run) => planNoProxy(run, extra, { remember }))
}

const configMap = (namespace, name, key, value) => ({
  [`/api/v1/namespaces/${namespace}/configmaps/${name}`]: { metadata: { name }, data: { [key]: stringify(value) } },
})

const startCluster = (fields) =>
  startApiServer({
    serviceCidrs: ['10.96.0.0/16', 'fd00:96::/112'],
    nodes: [
      nodeObject('cp1', { InternalIP: '10.0.0.1' }),
      nodeObject('w1', { InternalIP: ['10.0.0.2', 'fd00::2'], InternalDNS: 'w1.corp.example' }),
      nodeObject('stranger-1', { InternalIP: '10.0.0.9' }),
    ],
    objects: {
      ...configMap('kube-system', 'kubeadm-config', 'ClusterConfiguration', {
        controlPlaneEndpoint: 'lb.corp.example:6443',
        networking: { podSubnet: '10.244.0.0/16,fd00:244::/56', serviceSubnet: '10.96.0.0/16' },
      }),
      ...configMap('kube-system', 'kubelet-config', 'kubelet', { clusterDomain: 'k8s.internal' }),
      ...configMap('kube-public', 'cluster-info', 'kubeconfig', {
        clusters: [{ cluster: { server: 'https://10.0.0.100:6443' } }],
      }),
    },
    ...fields,
  })

const spec = (name, target = name) => ({ name, target, via: 'ssh', role: 'worker', extraSans: [] })
const on = (device, address, temporary = false) => ({ device, address, temporary })
const own = (hostname, addresses = [], more = {}) => ({ hostname, addresses, ...more })

test('the list holds the nodes, the endpoint, the CIDRs and the domains, and no alias, socket or tunnel', async () => {
  const api = await startCluster()
  const { shared, warnings } = await plan(folder(), { kubeconfig: api.kubeconfig(), extra: ['mirror.example:5000'] })
  const rest = `.api.corp.example .k8s.internal .svc 10.0.0.1 10.0.0.100 10.0.0.2 10.0.0.9 10.244.0.0/16 10.96.0.0/16
    cp1 fd00:244::/56 fd00:96::/112 fd00::2 lb.corp.example mirror.example:5000 stranger-1 w1 w1.corp.example:10250 w2`
  expect(shared).toEqual([...LOOPBACK, ...rest.split(/\s+/)])
  expect(warnings).toEqual([])
})

test('it is the same with no kubeconfig, and for a user who may read less', async () => {
  const [api, dir] = [await startCluster(), folder()]
  const { shared } = await plan(dir, { kubeconfig: api.kubeconfig() })
  const record = readFileSync(join(dir, RECORD), 'utf8')
  expect(await plan(dir)).toMatchObject({ shared, warnings: [] })
  api.intercept = ({ path }) => (/configmaps|servicecidrs/.test(path) ? failure(403, 'forbidden') : undefined)
  expect(await plan(dir, { kubeconfig: api.kubeconfig() })).toMatchObject({ shared, warnings: [] })
  expect(readFileSync(join(dir, RECORD), 'utf8')).toBe(record)

  writeFileSync(join(dir, RECORD), record.replace('"w1.corp.example"', '"a,*"'))
  await expect(plan(dir)).rejects.toThrow(/networks.json is damaged/)
  writeFileSync(join(dir, RECORD), record.replace('"version": 1', '"version": 2'))
  await expect(plan(dir)).rejects.toThrow(/newer/)
})

test('a ConfigMap that the API server fails to give is not taken for an absent one', async () => {
  const api = await startCluster()
  api.intercept = ({ path }) => (path.includes('kubeadm-config') ? failure(500, 'broken') : undefined)
  await expect(plan(folder(), { kubeconfig: api.kubeconfig() })).rejects.toMatchObject({ code: 'api-failed' })
})

test("a dry run remembers nothing, and the shell's kubeconfig counts only once the folder is pinned", async () => {
  const [api, dir] = [await startCluster(), folder()]
  // With no CA to compare, no node is asked which cluster it is in.
  const cluster = { 'certificate-authority-data': null, 'insecure-skip-tls-verify': true }
  vi.stubEnv('KUBECONFIG', api.kubeconfig({ cluster }))
  await plan(dir, { kubeconfig: api.kubeconfig(), remember: false })
  expect([RECORD, 'state/cluster.json'].filter((path) => existsSync(join(dir, path)))).toEqual([])
  const unpinned = await plan(dir, { byShell: true })
  expect(unpinned.shared).not.toContain('stranger-1')
  expect(unpinned.warnings).toEqual([expect.stringMatching(/pod and Service CIDRs are unknown.*--no-proxy/)])
  expect((await plan(dir, { extra: ['10.0.0.0/24'] })).warnings).toHaveLength(1)
  expect((await plan(dir, { extra: ['10.244.0.0/16', '10.96.0.0/16'] })).warnings).toEqual([])

  await plan(dir, { kubeconfig: api.kubeconfig() })
  api.nodes.push(nodeObject('w7'))
  expect((await plan(dir, { byShell: true })).shared).toContain('w7')
  vi.unstubAllEnvs()
})

test("a Node's claims send nothing else direct", async () => {
  const names = ['com', '*', 'a,b', '$(id)', '0.0.0.0/0', 'co.uk', 'docker.io', 'corp.example', '169.254.169.254']
  const withPods = (name, ...podCIDRs) => ({ ...nodeObject(name), spec: { podCIDRs } })
  const api = await startCluster({
    objects: {},
    nodes: [
      ...names.map((name, index) => nodeObject(`w${index}`, { Hostname: name })),
      ...['io', 'dev', 'shop', 'master', 'example.org'].map((name) => nodeObject(name, { Hostname: name })),
      nodeObject('s3', { ExternalDNS: 's3.amazonaws.com' }),
      withPods('p1', '10.244.0.0/24', 'fd00:244::/64'),
      withPods('p2', '10.244.1.0/24'),
      withPods('p3', '0.0.0.0/0', '10.0.0.0/8'),
      withPods('p4', '8.8.8.0/24'),
    ],
  })
  const planned = await plan(folder([]), { kubeconfig: api.kubeconfig() })
  const list = planned.of(spec('io'), own('io', [], { apiEndpoint: 'dev', clusterDomain: 'com' }))
  const direct = noProxyMatcher(list.join(','))
  const strangers = `x.com registry.k8s.io pkg.dev a.shop x.co.uk docker.io git.corp.example x.example.org
    b.s3.amazonaws.com 169.254.169.254 8.8.8.8 10.1.1.1`.split(/\s+/)
  expect(strangers.filter((host) => direct(host, 443))).toEqual([])
  expect(['io', 'dev', 'shop', 'example.org'].filter((host) => !direct(host, 10250))).toEqual([])
  expect(list).toEqual(expect.arrayContaining(['master', '10.244.0.0/23', 'fd00:244::/64', 'dev:6443']))
  expect(list.filter((entry) => !/^[\w.:/-]+$/.test(entry))).toEqual([])
})

test.each(['corp.example.com', 'dc1.example.com', 'corp.internal', 'local'])(
  'a node named %s is direct at its kubelet alone, whoever gives the name',
  async (name) => {
    const api = await startCluster({ nodes: [nodeObject(name), nodeObject(name.split('.')[0], { InternalDNS: name })] })
    const lists = [
      (await plan(folder([]), { kubeconfig: api.kubeconfig() })).shared,
      (await plan(folder([{ name }]))).shared,
      (await plan(folder([{ name: 'w1', target: name.includes('.') ? name : 'w1' }]))).of(spec('w1'), own(name)),
    ]
    for (const direct of lists.map((list) => noProxyMatcher(list.join(','))))
      expect([direct(name, 10250), direct(`registry.${name}`, 443)]).toEqual([true, false])
  },
)

test("many nodes' names become their domain, at the kubelet's port alone", async () => {
  const nodes = Array.from({ length: 400 }, (_, index) => ({ name: `w${index}.corp.example` }))
  const { shared, of } = await plan(folder(nodes))
  expect(shared).toEqual([...LOOPBACK, '.cluster.local', '.corp.example:10250', '.svc'])
  expect(of(spec('w1.corp.example'), own('w1.corp.example'))).toEqual(shared)
})

test('case 16: a new node has its own addresses, which its joining and a floating address do not change', async () => {
  const real = [on('eth0', '10.0.0.7'), on('eth1', '192.168.5.7'), on('eth0', 'fd00::7')]
  const others = [on('docker0', '172.17.0.1'), on('cali1', '10.1.1.1'), on('eth0', 'fe80::1'), on('lo', '10.9.9.9')]
  const facts = own('W7.corp.example', [on('eth0', 'fd00::abcd', true), ...real, ...others], { apiEndpoint: 'vip1' })
  const before = await plan(folder())
  const list = before.of(spec('w7'), facts)
  expect(list.filter((entry) => !before.shared.includes(entry))).toEqual(
    '10.0.0.7 192.168.5.7 fd00::7 vip1 w7 w7.corp.example:10250'.split(' '),
  )
  const floating = [on('eth0', 'fd00::100'), ...facts.addresses, on('eth0', '10.0.0.200')]
  expect(before.of(spec('w7'), { ...facts, addresses: floating })).toEqual(list)
  const joined = await plan(folder([...NODES, { name: 'w7', target: '10.0.0.7' }]))
  expect(joined.of(spec('w7', '10.0.0.7'), facts)).toEqual(list)
})

test("with the nodes' range and domain given, the list stays as nodes come and go", async () => {
  const extra = ['10.0.0.0/16', '.corp.example']
  const node = (index) => ({ name: `w${index}.corp.example`, target: `10.0.0.${index}` })
  const [few, more] = await Promise.all([[1], [1, 2, 3]].map((each) => plan(folder(each.map(node)), { extra })))
  expect(few.shared).toEqual([...LOOPBACK, '.cluster.local', '.corp.example', '.svc', '10.0.0.0/16'])
  expect(more.of(spec('w3.corp.example'), own('w3.corp.example', [on('eth0', '10.0.0.3')]))).toEqual(few.shared)
})

test('of 5,000 Nodes, a worker that is left out still has itself and the control planes', async () => {
  const address = (index) => `10.${1 + (index % 50)}.${Math.floor(index / 50)}.7`
  const nodes = Array.from({ length: 5000 }, (_, index) =>
    nodeObject(`worker-${index}`, { InternalIP: address(index) }),
  )
  nodes.push(nodeObject('zz-cp', { InternalIP: '203.0.113.1' }, { 'node-role.kubernetes.io/control-plane': '' }))
  const api = await startCluster({ nodes })
  const { shared, warnings, of } = await plan(folder(), { kubeconfig: api.kubeconfig() })
  expect(shared.join(',').length).toBeLessThanOrEqual(4096)
  expect(shared).toEqual(expect.arrayContaining(['zz-cp', '203.0.113.1', 'cp1', 'lb.corp.example']))
  expect(shared).not.toContain('worker-999')
  expect(of(spec('worker-999'), own('worker-999'))).toContain('worker-999')
  expect(warnings).toEqual([
    expect.stringMatching(/widened to 10\..*--no-proxy/),
    expect.stringMatching(/leaves out \d+ hosts of workers.*--no-proxy/),
  ])
})
