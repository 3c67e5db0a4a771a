import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { failure, podObject, startApiServer } from '../../support/api-server.js'
import { initialised, snapshot } from '../../support/cli.js'
import { cluster, outcomes } from '../../support/cluster.js'
import { joinCluster } from '../../support/joined.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const isPinned = ({ dir }) => existsSync(join(dir, 'state/cluster.json'))
const writes = ({ requests }) => requests.filter(({ method }) => method !== 'GET')

test("a rotation uses and pins the shell's kubeconfig once a node is shown to be in its cluster", async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const api = await startApiServer({ nodes: nodes.map((node) => joinCluster(node)) })
  api.pods = nodes.map(({ name }) => podObject(`web-${name}`, name))
  const env = { KUBECONFIG: api.kubeconfig() }
  await certlet.ok('certs rotate --dry-run', env)
  expect(isPinned(certlet)).toBe(false)

  expect(outcomes(await certlet.ok('certs rotate --settle 1ms', env))).toEqual(['rotated', 'rotated'])
  expect(api.requests.map(({ path }) => path)).toContain('/api/v1/pods')
  expect(JSON.parse(certlet.read('state/cluster.json')).uid).toBe(api.uid)
})

test('another cluster with a Node of the same name gets no key, no pin, and with another CA no request', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const namesake = joinCluster(node)
  const api = await startApiServer({ nodes: [namesake] })
  const env = { KUBECONFIG: api.kubeconfig() }
  const expectRefused = async (cause) => {
    const before = snapshot(certlet.dir)
    for (const command of ['pki push', 'node import --from-cluster --prune', 'trust apply']) {
      const error = { code: 'other-cluster', message: expect.stringContaining(cause) }
      expect(await certlet.json(command, env), command).toMatchObject({ exitCode: 2, error })
    }
    expect(outcomes(await certlet.ok('certs rotate --if-needed', env))).toEqual(['skipped'])
    expect([snapshot(certlet.dir).state['cluster.json'], certlet.read('certlet.yaml'), writes(api)]).toEqual([
      undefined,
      before['certlet.yaml'],
      [],
    ])
  }

  joinCluster(node, opensslCertificate({ subject: '/CN=kubernetes', extensions: CA_EXTENSIONS }).pem)
  await expectRefused('another CA')
  expect(api.connections).toBe(0)
  api.nodes = []
  const { findings, notes } = await certlet.json('doctor', env)
  expect(findings.map(({ code }) => code)).not.toContain('node-not-in-cluster')
  expect(notes).toContainEqual(expect.objectContaining({ check: 'pin', status: 'unchecked' }))
  api.nodes = [namesake]

  // The same CA and the same name, on another machine.
  joinCluster(node)
  await expectRefused('node-1 is not one of its Nodes')

  api.nodes = [joinCluster(node)]
  expect(await certlet.ok('pki push', env)).toMatchObject({ outcome: 'created' })
  expect(isPinned(certlet)).toBe(true)
})

test("the import of a file logs in to no node, whatever the shell's kubeconfig", async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const api = await startApiServer({ nodes: [joinCluster(node)] })
  const { commands } = node
  await certlet.ok('node import -', { KUBECONFIG: api.kubeconfig() }, { input: 'node-1\n' })
  expect([node.commands, api.connections]).toEqual([commands, 0])
})

test('a folder with no nodes gives its key only to a cluster that is named', async () => {
  const [certlet, api] = [await initialised(), await startApiServer()]
  const refused = await certlet.json('pki push', { KUBECONFIG: api.kubeconfig() })
  expect(refused).toMatchObject({ exitCode: 2, error: { hint: expect.stringContaining('--context') } })
  expect(api.objects).toEqual({})
  await certlet.ok('pki push --context test', { KUBECONFIG: api.kubeconfig() })
})

test('a failure to list ServiceCIDRs is not recorded as their absence', async () => {
  const { node, certlet } = await cluster()
  const api = await startApiServer({ nodes: [joinCluster(node)] })
  const env = { KUBECONFIG: api.kubeconfig() }
  api.intercept = ({ path }) => (path.endsWith('/servicecidrs') ? failure(500, 'etcd is slow') : undefined)
  const failed = await certlet.json('node import --from-cluster', env)
  expect([failed.error?.message, isPinned(certlet)]).toEqual([expect.stringContaining('etcd is slow'), false])
  api.intercept = () => undefined
  await certlet.ok('node import --from-cluster', env)
  expect(JSON.parse(certlet.read('state/cluster.json')).serviceRanges).toEqual(['10.96.0.0/16'])
})
