import { expect, test } from 'vitest'
import { openClusterApi, pinCluster } from '../../../src/core/context/cluster-api.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { clusterPki, failure, nodeObject, podObject, setReady, startApiServer } from '../../support/api-server.js'
import { snapshot } from '../../support/cli.js'
import { cluster, outcomes, serial, statuses } from '../../support/cluster.js'
import { datedCertificate } from '../../support/dated-certificate.js'

const EXTERNAL = '203.0.113.7'

/** Bootstrapped sandbox nodes, and an API server that has a Node for each. */
async function withApi(count = 1, { joined = true } = {}) {
  const made = await cluster(count, { joined })
  const api = await startApiServer({
    nodes: made.nodes.map(({ name, address }) => nodeObject(name, { InternalIP: address, Hostname: name })),
  })
  const kubeconfig = api.kubeconfig()
  const claim = (index, address) => api.nodes[index].status.addresses.push({ type: 'ExternalIP', address })
  const pin = async () => {
    const view = await openClusterApi(made.certlet, { kubeconfig, timeoutMs: 60_000 })
    await pinCluster(made.certlet, view).finally(() => view.client.close())
  }
  return { ...made, api, claim, pin, flag: `--kubeconfig ${kubeconfig}`, env: { KUBECONFIG: kubeconfig } }
}

const holds = async (node, address) => (await node.served()).checkIP(address) === address

test("a Node's addresses reach the certificate, and stay there when the API is gone", async () => {
  const { api, node, certlet, join, claim, flag } = await withApi(1, { joined: false })
  claim(0, EXTERNAL)
  await join(node, flag)
  expect(await holds(node, EXTERNAL)).toBe(true)

  api.die()
  const result = await certlet.ok(`certs rotate ${flag}`)
  expect(outcomes(result)).toEqual(['rotated'])
  expect(result.stderr).toContain('going on without Kubernetes')
  expect(await holds(node, EXTERNAL)).toBe(true)
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('KUBECONFIG is ignored while no node has joined, until the folder is pinned', async () => {
  const { api, node, certlet, claim, pin, env } = await withApi()
  claim(0, EXTERNAL)
  await certlet.ok('certs rotate', env)
  expect(api.connections).toBe(0)

  await pin()
  expect(await certlet.json('certs status', env)).toMatchObject({ exitCode: 1, nodes: [{ status: 'san-drift' }] })
  expect(outcomes(await certlet.ok('certs rotate --if-needed', env))).toEqual(['rotated'])
  expect(await holds(node, EXTERNAL)).toBe(true)
})

test("another cluster's kubeconfig is refused, and nothing changes", async () => {
  const { node, certlet, line, pin } = await withApi()
  await pin()
  const KUBECONFIG = (await startApiServer()).kubeconfig()
  const [before, served] = [snapshot(certlet.dir), await serial(node)]
  const commands = ['certs rotate', 'certs status', 'certs rollback node-1', 'node remove node-1 --restore']
  for (const command of [line(node), ...commands]) {
    const result = await certlet.json(command, { KUBECONFIG })
    expect(result, command).toMatchObject({ exitCode: 2, error: { code: 'other-cluster' } })
  }
  expect(snapshot(certlet.dir)).toEqual(before)
  expect(await serial(node)).toBe(served)
})

test("a Node cannot claim another node's address, or a Service's", async () => {
  const { nodes, certlet, claim, flag } = await withApi(3)
  claim(0, nodes[1].address)
  claim(2, '10.96.7.7')
  for (const [index, reason] of [
    [0, 'it belongs to node-2'],
    [2, 'a Service address'],
  ]) {
    const served = await serial(nodes[index])
    const result = await certlet.json(`certs rotate ${nodes[index].name} ${flag}`)
    expect(outcomes(result)).toEqual(['failed'])
    expect(result.stderr).toContain(reason)
    expect(await serial(nodes[index])).toBe(served)
  }
})

test('certs status names the Nodes that certlet does not know, and exits 1', async () => {
  const { api, certlet, flag } = await withApi()
  expect(await certlet.ok(`certs status ${flag}`)).toMatchObject({ unknownNodes: [] })
  api.nodes.push(nodeObject('newcomer', { InternalIP: '192.0.2.99' }))
  const result = await certlet.json(`certs status ${flag}`)
  expect(result).toMatchObject({ exitCode: 1, nodes: [{ status: 'ok' }], unknownNodes: ['newcomer'] })
  const { stdout, stderr } = await certlet.run(`certs status ${flag}`)
  expect(stdout + stderr).toContain('newcomer')
})

test("certs status says what it covers, and warns if the API server's certificate is about to expire", async () => {
  const { certlet, flag } = await withApi()
  const calm = await certlet.run(`certs status ${flag}`)
  expect(calm.stdout).toMatch(/API server's certificate expires on .*\(in 30d\)\.\n.*certlet cluster status$/)
  expect(calm.stderr).not.toContain('cluster status')

  const server = datedCertificate(clusterPki().ca, { daysLeft: 3 })
  const ending = await startApiServer({ nodes: [nodeObject('node-1')], pki: { server } })
  const { stderr } = await certlet.ok(`certs status --kubeconfig ${ending.kubeconfig()}`)
  expect(stderr).toMatch(/API server's certificate expires on .*certlet cluster status/)
})

/** Two nodes, each with a pod that is Ready until its kubelet restarts, and then only when `recovers` says so. */
async function withPods(recovers) {
  const made = await withApi(2)
  const { api, nodes } = made
  api.pods = nodes.map(({ name }) => podObject(`web-${name}`, name))
  const before = nodes.map(({ restarts }) => restarts)
  const restarted = () => nodes.filter(({ restarts }, index) => restarts > before[index])
  api.intercept = ({ path }) => {
    if (path !== '/api/v1/pods') return
    const ready = restarted().length === 0 || recovers(restarted())
    for (const node of restarted()) setReady(api.pods[nodes.indexOf(node)], ready)
  }
  return { ...made, restarted }
}

test("the next node waits until the first one's pod is Ready again", async () => {
  const looks = []
  const { certlet, flag } = await withPods((restarted) => looks.push(restarted.length) >= 3)
  expect(outcomes(await certlet.ok(`certs rotate --settle 1ms ${flag}`))).toEqual(['rotated', 'rotated'])
  expect(looks.slice(0, 3)).toEqual([1, 1, 1])
})

test('a pod that stays unready is named, and no other node is restarted', async () => {
  const { certlet, flag, restarted } = await withPods(() => false)
  const result = await certlet.json(`certs rotate --settle 1ms --ready-timeout 1s ${flag}`)
  expect(result.exitCode).toBe(1)
  expect(outcomes(result).sort()).toEqual(['not-started', 'rotated'])
  expect(restarted()).toHaveLength(1)
  expect(result.stderr).toContain(`default/web-${restarted()[0].name}`)
})

test('pods that may not be listed are a warning, and the rollout goes on', async () => {
  const { api, certlet, flag } = await withApi(2)
  api.intercept = ({ path }) => (path === '/api/v1/pods' ? failure(403) : undefined)
  const result = await certlet.ok(`certs rotate --settle 1ms ${flag}`)
  expect(outcomes(result)).toEqual(['rotated', 'rotated'])
  expect(result.stderr).toContain('cannot list pods')
})

test.each([
  ['before its restart', 0, 'failed', 'pods-unknown'],
  ['after it', 1, 'not-started', 'pods-not-ready'],
])("if the API fails to list a node's pods %s, only one kubelet restarts", async (_, restarts, outcome, code) => {
  const { api, certlet, flag, restarted } = await withPods(() => true)
  api.intercept = ({ path }) => (path === '/api/v1/pods' && restarted().length >= restarts ? failure(500) : undefined)
  const result = await certlet.json(`certs rotate node-1 node-2 --settle 1ms --ready-timeout 1s ${flag}`)
  expect([result.exitCode, outcomes(result).sort(), restarted().length]).toEqual([1, [outcome, 'rotated'], 1])
  expect(result.nodes.flatMap(({ error }) => error?.code ?? [])).toEqual([code])
})

test('a node that is recorded under an alias is matched to its Node by address', async () => {
  const { api, certlet, flag } = await withPods(() => false)
  Object.assign(api.nodes[0], nodeObject('real-name', { InternalIP: '127.0.0.1' }))
  // Sandbox nodes share their address, and a contested one is no match.
  await ClusterFolder.open(certlet.dir).state.update('node-2', { address: undefined })
  expect(await certlet.json(`certs status ${flag}`)).toMatchObject({ unknownNodes: [] })
  api.pods[0].spec.nodeName = 'real-name'
  const { nodes } = await certlet.json(`certs rotate node-1 node-2 --settle 1ms --ready-timeout 1s ${flag}`)
  expect(nodes).toMatchObject([{ error: { code: 'pods-not-ready' } }, { outcome: 'not-started' }])
})
