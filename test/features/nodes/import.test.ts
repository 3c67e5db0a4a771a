import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised, scratch, snapshot } from '../../support/cli.js'
import { cluster, nodeHas, statuses } from '../../support/cluster.js'
import { CONTROL_PLANE, kubeList, kubeNode, SAMPLES, writeFiles } from './inventory/samples.js'
import { importText } from './scenes.js'

const folderOf = (certlet) => ClusterFolder.open(certlet.dir)

test('a dry run and a second run write nothing, and no other variable is copied or shown', async () => {
  const certlet = await initialised()
  const files = { hosts: `${SAMPLES.ini[0]}token=hunter2\n`, 'host_vars/w-1.yml': 'ansible_user: own\npass: hunter2\n' }
  const line = ['node', 'import', join(writeFiles(scratch(), files), 'hosts'), '-u', 'unused', '-p', '2200']
  const empty = snapshot(certlet.dir)
  expect(await certlet.ok([...line, '--dry-run'])).toMatchObject({ added: ['cp-1', 'w-1'], dryRun: true })
  expect(snapshot(certlet.dir)).toEqual(empty)

  const { all } = await certlet.run(line, {}, { all: true })
  expect(all).toContain('2 added, 0 changed, 0 unchanged')
  expect(all).toContain('The CA key goes to: cp-1\n')
  expect(folderOf(certlet).nodes).toMatchObject([
    { name: 'cp-1', user: 'ops', port: 2200 },
    { name: 'w-1', user: 'own', port: 2222 },
  ])
  const filled = snapshot(certlet.dir)
  expect(await certlet.ok(line)).toMatchObject({ added: [], changed: [], unchanged: ['cp-1', 'w-1'] })
  expect(snapshot(certlet.dir)).toEqual(filled)
  expect(all + JSON.stringify(filled)).not.toContain('hunter2')
})

test('what a file does not speak of stays; a new target is loud, and keeps the pin', async () => {
  const certlet = await initialised()
  await importText(certlet, SAMPLES.csv[0])
  await folderOf(certlet).state.update('cp-1', { address: '192.0.2.1', pin: 'ssh-ed25519 AAAA' })
  const input = 'cp-1 ansible_host=192.0.2.9 ip=198.51.100.9\n'
  const { stdout } = await certlet.run('node import - -u other', {}, { input })
  expect(stdout).toContain('cp-1: target: 192.0.2.1 → 192.0.2.9')
  expect(stdout).toContain('--user is only a default, so these keep the recorded one: cp-1')
  const { nodes, state } = folderOf(certlet)
  expect(nodes).toMatchObject([
    { role: 'control-plane', user: 'ops', extraSans: ['198.51.100.1', '203.0.113.1', '198.51.100.9'] },
    { name: 'w-1' },
  ])
  expect(state.get('cp-1')).toEqual({ pin: 'ssh-ed25519 AAAA' })
})

test('a refusal imports nothing; --prune makes room for a renamed node', async () => {
  const certlet = await initialised()
  await importText(certlet, 'name,target\nold,192.0.2.1\n')
  const before = snapshot(certlet.dir)
  const renamed = 'name,target\nfine,192.0.2.2\nnew,192.0.2.1\n'
  const refusals = await Promise.all([
    certlet.json('node import -', {}, { input: renamed }),
    importText(certlet, 'fine\nbad!\n'),
    importText(certlet, '# nothing\n', '--prune'),
    importText(certlet, 'fine\n', '--from-cluster'),
    importText(certlet, 'fine\n', '-u a;b'),
  ])
  expect(refusals.map(({ exitCode, error }) => [exitCode, error.code])).toEqual(
    ['shared-target', 'bad-inventory', 'no-hosts', 'usage', 'bad-value'].map((code) => [2, code]),
  )
  expect(refusals[0].error.message).toBe('standard input, line 3: new and old both lead to 192.0.2.1:22')
  expect(snapshot(certlet.dir)).toEqual(before)
  expect(await importText(certlet, renamed, '--prune')).toMatchObject({ added: ['fine', 'new'], pruned: ['old'] })
})

test('--prune names who may keep the CA key, and neither it nor a demotion loses the last copy', async () => {
  const certlet = await initialised()
  await importText(certlet, SAMPLES.csv[0])
  await folderOf(certlet).state.update('cp-1', { holdsCaKey: true })
  const key = join(scratch(), 'ca.key')
  writeFileSync(key, certlet.read('pki/kubelet-ca.key'), { mode: 0o600 })
  rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))
  const refused = { exitCode: 2, error: { code: 'last-ca-key' } }
  expect(await importText(certlet, 'w-1\n', '--prune')).toMatchObject(refused)
  expect(await importText(certlet, '[workers]\ncp-1\n')).toMatchObject(refused)
  expect(await importText(certlet, 'w-1\n', `--prune --ca-key-file ${key}`)).toMatchObject({
    pruned: ['cp-1'],
    warnings: [expect.stringContaining('cp-1 may still hold the CA key')],
  })
  expect(folderOf(certlet).state.get('cp-1')).toEqual({})
})

test("a Node's addresses are claims, and its label raises a role only aloud", async () => {
  const certlet = await initialised()
  await importText(certlet, 'name,target\nknown,192.0.2.1\n')
  const nodes = kubeList(
    kubeNode('known', '192.0.2.66', CONTROL_PLANE),
    kubeNode('fresh', '192.0.2.2', {}, [{ type: 'ExternalDNS', address: 'Fresh.Example.' }]),
    kubeNode('win', '192.0.2.3', { 'kubernetes.io/os': 'windows' }),
    kubeNode('early'),
  )
  expect(await importText(certlet, JSON.stringify(nodes))).toMatchObject({
    nodes: [
      { name: 'known', target: '192.0.2.1', role: 'control-plane' },
      { name: 'fresh', target: '192.0.2.2', extraSans: [] },
    ],
    passedOver: [{ name: 'win', reason: 'Windows' }, { name: 'early' }],
    caKeyNodes: ['known'],
    warnings: [
      expect.stringContaining('certlet node edit known --target 192.0.2.66'),
      expect.stringContaining('certlet node edit known --role worker'),
    ],
  })
  expect(folderOf(certlet).state.get('fresh')).toEqual({ nodeAddresses: ['192.0.2.2', 'fresh.example'] })
})

test('--from-cluster pins the cluster, but not in a dry run, and then refuses another', async () => {
  const certlet = await initialised()
  const nodes = [
    nodeObject('a', { InternalIP: '192.0.2.1' }, CONTROL_PLANE),
    nodeObject('b', { InternalIP: '192.0.2.2' }),
  ]
  const [api, other] = [await startApiServer({ nodes }), await startApiServer({ nodes })]
  const empty = snapshot(certlet.dir)
  await certlet.ok(`node import --from-cluster --kubeconfig ${other.kubeconfig()} --dry-run`)
  expect(snapshot(certlet.dir)).toEqual(empty)

  const env = { KUBECONFIG: api.kubeconfig() }
  expect(await certlet.ok('node import --from-cluster', env)).toMatchObject({ added: ['a', 'b'], caKeyNodes: ['a'] })
  const pinned = snapshot(certlet.dir)
  await certlet.ok('node import --from-cluster', env)
  expect(await certlet.json('node import --from-cluster --prune', { KUBECONFIG: other.kubeconfig() })).toMatchObject({
    exitCode: 2,
    error: { code: 'other-cluster' },
  })
  expect(snapshot(certlet.dir)).toEqual(pinned)
  api.nodes = nodes.slice(0, 1)
  expect(await certlet.ok('node import --from-cluster --prune', env)).toMatchObject({ pruned: ['b'] })
})

test('an import gives no node the CA key, and the command that it names does; a demotion takes it at once', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const { commands } = node
  expect(await importText(certlet, '[masters]\nnode-1\n')).toMatchObject({ changed: ['node-1'] })
  expect(node.commands).toEqual(commands)
  await certlet.ok('certs rotate --if-needed')
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(true)
  expect(await importText(certlet, '[workers]\nnode-1\n')).toMatchObject({ changed: ['node-1'] })
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('--from-cluster needs a node in common with an unpinned folder, and says what it read', async () => {
  const certlet = await initialised()
  await importText(certlet, 'name,target\nours,192.0.2.1\n')
  const api = await startApiServer({ nodes: [nodeObject('theirs', { InternalIP: '192.0.2.9' })] })
  const env = { KUBECONFIG: api.kubeconfig() }
  const before = snapshot(certlet.dir)
  expect(await certlet.json('node import --from-cluster --prune --context test', env)).toMatchObject({
    exitCode: 2,
    error: { code: 'other-cluster', message: expect.stringContaining(api.url) },
  })
  expect(snapshot(certlet.dir)).toEqual(before)
  api.nodes = [nodeObject('ours.example', { InternalIP: '192.0.2.1' })]
  const { stdout } = await certlet.run('node import --from-cluster --context test', env)
  expect(stdout).toMatch(new RegExp(`^Read from context \\S+ at ${api.url}`))
  api.nodes = [nodeObject('next', { InternalIP: '192.0.2.9' })]
  expect(await certlet.ok('node import --from-cluster', env)).toMatchObject({
    added: ['next'],
    cluster: { server: api.url },
  })
})

test('a Node under another name is the recorded node at its InternalIP, unless that is contested', async () => {
  const certlet = await initialised()
  await importText(certlet, 'name,target\na,192.0.2.1\nb,b.invalid\n')
  await folderOf(certlet).state.update('b', { address: '192.0.2.2' })
  const nodes = [kubeNode('a.example', '192.0.2.1'), kubeNode('ip-2', '192.0.2.2')]
  expect(await importText(certlet, JSON.stringify(kubeList(...nodes)), '--prune')).toMatchObject({
    added: [],
    unchanged: ['a', 'b'],
    pruned: [],
    warnings: [expect.stringMatching(/a\.example is a.*ip-2 is b/)],
  })
  expect(folderOf(certlet).state.get('a')).toEqual({ nodeAddresses: ['192.0.2.1'] })
  for (const rival of ['a', 'other']) {
    const contested = JSON.stringify(kubeList(...nodes, kubeNode(rival, '192.0.2.1')))
    expect(await importText(certlet, contested)).toMatchObject({ error: { code: 'shared-target' } })
  }
})

test('--prune drops what the source says is no node, and spares what it only cannot reach', async () => {
  const certlet = await initialised()
  await importText(certlet, 'name,target\na,192.0.2.1\ne,192.0.2.2\nj,192.0.2.3\nl,192.0.2.4\ns,192.0.2.5\n')
  const hosts = '[masters]\na\ns ansible_connection=aws_ssm\n[etcd]\ne\n[bastion]\nj ansible_host=192.0.2.3\n[lb]\nl\n'
  expect(await importText(certlet, hosts, '--prune')).toMatchObject({ pruned: ['e', 'j', 'l'] })
  const early = JSON.stringify(kubeList(kubeNode('a'), kubeNode('s')))
  expect(await importText(certlet, early, '--prune')).toMatchObject({ pruned: [], unchanged: ['a', 's'] })
})
