import { expect, test } from 'vitest'
import { NodeStateStore } from '../../../src/core/folder/node-state.js'
import { readInventory } from '../../../src/features/signer/inventory-configmap/format.js'
import { planInventoryConfigMap } from '../../../src/features/signer/inventory-configmap/update.js'
import { failure, nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised, snapshot } from '../../support/cli.js'
import { clientTrust } from '../../support/client-trust.js'
import { cluster, outcomes } from '../../support/cluster.js'
import { NO_SAN_RULES } from '../../support/signer-loop.js'

const PATH = '/api/v1/namespaces/kube-system/configmaps/certlet-nodes'
const IMPORT = 'node import --from-cluster'
const LABEL = { 'node-role.kubernetes.io/control-plane': '' }
const stored = (nodes) => JSON.stringify({ version: 2, sans: NO_SAN_RULES, certificateLifetimeMs: 600_000, nodes })
const holding = (text) => ({ [PATH]: { metadata: { name: 'certlet-nodes' }, data: { 'nodes.json': text } } })
const storedNodes = (api) => JSON.parse(api.objects[PATH].data['nodes.json']).nodes
const writeConfigMap = (certlet, api) =>
  clientTrust(certlet.dir, api.kubeconfig()).during(async (context, view) =>
    (await planInventoryConfigMap(context, view)).steps[0].apply(),
  )

test('a new folder gets the roles and extra SANs back, and a known node keeps its own', async () => {
  const nodes = ['cp', 'keyless', 'plain', 'real'].map((name, index) =>
    nodeObject(name, { InternalIP: `192.0.2.${index + 1}` }, index < 2 ? LABEL : {}),
  )
  const [api, lost, fresh] = await Promise.all([startApiServer({ nodes }), initialised(), initialised()])
  const header = 'name,target,role,extraSans\n'
  const rows = 'cp,192.0.2.1,control-plane,\nkeyless,192.0.2.2,worker,\nplain,192.0.2.3,worker,\n'
  await lost.ok('node import -', {}, { input: `${header}${rows}alias,192.0.2.4,worker,*.example.com\n` })
  await writeConfigMap(lost, api)
  expect(storedNodes(api).map(({ name }) => name)).toEqual(['alias', 'cp', 'keyless', 'plain'])

  await fresh.ok('node import -', {}, { input: `${header}cp,192.0.2.1,control-plane,mine.example.com\n` })
  await writeConfigMap(fresh, api)
  const result = await fresh.ok(`${IMPORT} --kubeconfig ${api.kubeconfig()}`)
  expect(result.warnings).toEqual([expect.stringMatching(/of keyless, real come from .*certlet-nodes/)])
  expect(result.nodes.map(({ name, role, extraSans }) => [name, role, ...extraSans])).toEqual([
    ['cp', 'control-plane', 'mine.example.com'],
    ['keyless', 'worker'],
    ['plain', 'worker'],
    ['real', 'worker', '*.example.com'],
  ])
})

test('an import refuses a newer or damaged ConfigMap, and goes on without one that it may not read', async () => {
  const api = await startApiServer({ nodes: [nodeObject('a', { InternalIP: '192.0.2.1' })] })
  const [certlet, env] = [await initialised(), { KUBECONFIG: api.kubeconfig() }]
  const before = snapshot(certlet.dir)
  const damaged = stored([{ name: 'a', extraSans: ['a b'] }])
  for (const [text, code] of Object.entries({ '{"version":3}': 'newer-format', [damaged]: 'bad-cluster-record' })) {
    api.objects = holding(text)
    expect(await certlet.json(IMPORT, env)).toMatchObject({ exitCode: 2, error: { code } })
  }
  expect(snapshot(certlet.dir)).toEqual(before)
  api.intercept = ({ path }) => (path === PATH ? failure(403) : undefined)
  expect((await certlet.ok(IMPORT, env)).warnings).toEqual([expect.stringContaining('may not read')])
})

test('bootstrap and rotate update a ConfigMap that is there, and do not fail if they cannot', async () => {
  const { certlet, node, join } = await cluster()
  const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address })] })
  const flag = `--kubeconfig ${api.kubeconfig()}`
  await certlet.ok(`${IMPORT} ${flag}`)
  await join(node, `${flag} --target ${node.name}`)
  expect(api.objects).toEqual({})

  api.objects = holding(stored([]))
  await join(node, `${flag} --extra-sans a.example.com`)
  expect(storedNodes(api)).toEqual([{ name: node.name, targets: ['127.0.0.1'], extraSans: ['a.example.com'] }])

  api.objects = holding(stored([]))
  api.intercept = ({ method }) => (method === 'PUT' ? failure(403) : undefined)
  const result = await certlet.ok(`certs rotate --if-needed ${flag}`)
  expect([outcomes(result), result.stderr]).toEqual([['skipped'], expect.stringContaining('was not updated')])
})

test('more than a ConfigMap holds is a notice', async () => {
  const extraSans = Array.from({ length: 100 }, (_, index) => `${'x'.repeat(60)}${index}.example.com`)
  const nodes = Array.from({ length: 150 }, (_, index) => ({
    name: `n${index}`,
    target: 'x',
    role: 'worker',
    extraSans,
  }))
  const context = { folder: { nodes, settings: {}, addressesOf: () => [] } }
  const plan = await planInventoryConfigMap(context, { nodes: new Map(), client: { find: async () => undefined } })
  expect(plan).toEqual({ steps: [], notices: [expect.stringContaining('1 MiB')] })
})

test('5,000 nodes of a cloud fit', async () => {
  const nodes = Array.from({ length: 5000 }, (_, index) => {
    const target = `10.100.${100 + (index % 100)}.${100 + Math.floor(index / 100)}`
    const name = `ip-${target.replaceAll('.', '-')}.ap-southeast-2.compute.internal`
    return { name, target, role: 'worker', extraSans: [`node-${index}.prod.example.com`], managedBy: 'signer' }
  })
  const sans = { exclude: ['10.0.0.0/24'], admit: [], excludeInterfaces: [], admitInterfaces: [] }
  let map: unknown
  const client = { find: async () => undefined, edit: async (_path, edit) => (map = edit(undefined)) }
  const settings = { sans, certificateLifetimeMs: 600_000 }
  const { dir } = await initialised()
  const context = { folder: { dir, nodes, settings, state: new NodeStateStore(dir), addressesOf: () => [] } }
  await (await planInventoryConfigMap(context, { nodes: new Map(), client })).steps[0].apply()
  const { name, target, extraSans } = nodes[0]
  const read = readInventory(map)
  expect([read.nodes.length, read.sans, read.certificateLifetimeMs]).toEqual([5000, sans, 600_000])
  expect(read.nodes[0]).toMatchObject({ name, names: [name, target, ...extraSans], managedBy: 'signer' })
})

test('a removed node leaves the ConfigMap, though its Node stays', async () => {
  const nodes = ['a', 'b'].map((name, index) => nodeObject(name, { InternalIP: `192.0.2.${index + 1}` }))
  const [api, certlet] = await Promise.all([startApiServer({ nodes }), initialised()])
  const env = { KUBECONFIG: api.kubeconfig() }
  api.objects = holding(stored([]))
  await certlet.ok(IMPORT, env)
  await certlet.ok('node remove a', env)
  expect(storedNodes(api)).toEqual([{ name: 'b', targets: ['192.0.2.2'] }])
})
