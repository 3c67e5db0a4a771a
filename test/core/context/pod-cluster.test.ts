// The user here has no rights, so "pod-forbidden" shows that a command got as far as starting a pod.
import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { cli, initialised } from '../../support/cli.js'

const CONTROL_PLANE = { 'node-role.kubernetes.io/control-plane': '' }

async function startCluster() {
  const nodes = [nodeObject('cp-1', { InternalIP: '192.0.2.1' }, CONTROL_PLANE), nodeObject('worker-1')]
  const api = await startApiServer({ nodes, allows: () => false })
  return { api, env: { KUBECONFIG: api.kubeconfig() } }
}

const rightsAsked = ({ requests }) => requests.some(({ path }) => path.endsWith('/selfsubjectaccessreviews'))

test('an import by pod records no address that a Node claims, and later Nodes inherit the pod', async () => {
  const [{ api, env }, certlet] = await Promise.all([startCluster(), initialised()])
  await certlet.ok('node import --from-cluster --via pod --image mirror.example.com/pause:3.10', env)
  api.nodes.push(nodeObject('worker-2', { InternalIP: '10.96.0.1' }))
  const { nodes, warnings } = await certlet.ok('node import --from-cluster', env)
  expect(nodes.map(({ name, target, via }) => [name, target, via])).toEqual(
    ['cp-1', 'worker-1', 'worker-2'].map((name) => [name, name, 'pod']),
  )
  expect(warnings).toEqual([])
  expect(certlet.read('certlet.yaml')).toContain('podImage: mirror.example.com/pause:3.10')
})

test("pods go only to the folder's cluster, although another has Nodes of the same names", async () => {
  const [own, other, certlet] = await Promise.all([startCluster(), startCluster(), initialised()])
  await certlet.ok('node import --from-cluster --via pod', own.env)
  const commands = ['node wait worker-1', 'pki import --from-node cp-1', 'cluster renew']
  const codes = async (env, flags = '') =>
    Promise.all(commands.map(async (command) => (await certlet.json(command + flags, env)).error?.code))
  expect(await codes(other.env)).toEqual(commands.map(() => 'other-cluster'))

  rmSync(join(certlet.dir, 'state/cluster.json'))
  expect(await codes(other.env)).toEqual(commands.map(() => 'other-cluster'))
  expect(rightsAsked(other.api)).toBe(false)
  expect(await codes(other.env, ` --kubeconfig ${own.env.KUBECONFIG}`)).toEqual(commands.map(() => 'pod-forbidden'))
})

test('a cluster command by pod needs no folder, and says that a dead cluster needs SSH', async () => {
  const { api, env } = await startCluster()
  const renew = async (flags = '') => (await cli().json(`cluster renew --via pod${flags}`, env)).error
  expect(await renew()).toMatchObject({ code: 'pod-forbidden', message: expect.stringMatching(/^cp-1: /) })
  expect(await renew(' --image Not!Valid')).toMatchObject({ code: 'bad-value' })
  api.nodes.shift()
  expect(await renew()).toMatchObject({ code: 'no-control-plane', message: expect.stringContaining('label') })
  api.die()
  expect(await renew()).toMatchObject({ code: 'api-unreachable', hint: expect.stringContaining('needs SSH') })
})
