// The rules of cluster renew that need several control planes, or several runs.
import { readdirSync, rmSync } from 'node:fs'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { LOOPBACK_NAME } from '../../../src/features/demo/kubeadm/api-server.js'
import { selfSignedPair } from '../../../src/features/demo/kubeadm/certificates.js'
import { KUBEADM_CONFIG } from '../../../src/features/demo/kubeadm/objects.js'
import { outcomes } from '../../support/cluster.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { daysLeft, errorsIn, filesOf, startsOf } from './renew-checks.js'

test('restarts an API server whose loopback certificate is running out, and says so', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  cp.apiServer.loopback = await selfSignedPair(LOOPBACK_NAME, 10)
  const { stderr } = await certlet.ok(`cluster renew ${named} --if-needed`)
  expect([startsOf(cp), stderr]).toEqual([[2, 1, 1, 1], expect.stringContaining('loopback certificate')])
})

test('an expired cluster asks for the control planes that a quorum needs, and then comes back whole', async () => {
  const { cp, nodes, certlet, expire } = await kubeadmCluster({ controlPlanes: 2, workers: 1 })
  await expire()

  const alone = await certlet.json('cluster renew --control-plane node-1')
  expect([alone.exitCode, alone.nodes[0].error]).toMatchObject([
    1,
    { code: 'no-quorum', hint: expect.stringContaining('--control-plane') },
  ])
  expect(daysLeft(cp.leaf('etcd-peer'))).toBe(365)

  await certlet.ok('cluster renew --control-plane node-1 --control-plane node-2 --if-needed')
  expect([cp.apiServer.isReady(), ...nodes.map((node) => node.isReady())]).toEqual([true, true, true, true])

  const repaired = filesOf(cp)
  const rollback = await certlet.json('cluster rollback node-1 --control-plane node-1')
  expect([rollback.exitCode, errorsIn(rollback), filesOf(cp)]).toEqual([
    1,
    expect.stringContaining('expired'),
    repaired,
  ])
})

test('a control plane that is refused does not keep an expired worker down', async () => {
  const { cp, workers, certlet, named, expire } = await kubeadmCluster({ workers: 2 })
  await expire(workers[0])
  await workers[1].reissue('kubelet.conf', { daysLeft: 100, isEmbedded: true })
  rmSync(cp.path('/etc/kubernetes/pki/front-proxy-client.crt'))
  const report = await certlet.json(`cluster renew ${named}`)
  const outcomeOf = Object.fromEntries(report.nodes.map(({ name, outcome }) => [name, outcome]))
  expect(outcomeOf).toEqual({ 'node-1': 'failed', 'node-2': 'renewed', 'node-3': 'not-started' })
  expect([report.exitCode, workers[0].isReady()]).toEqual([1, true])
})

test("changes the API server's names on every control plane and in kubeadm-config, and drops no other", async () => {
  const { controlPlanes, objects, certlet } = await kubeadmCluster({ controlPlanes: 2 })
  const namesOf = (node) => node.leaf('apiserver').subjectAltName.split(', ')
  const expected = controlPlanes.map((node) => [
    ...namesOf(node).filter((name) => name !== 'DNS:node-2'),
    'DNS:api.example.com',
  ])

  const refused = await certlet.json('cluster renew --control-plane node-1 --remove-san 10.96.0.1')
  expect([refused.exitCode, errorsIn(refused)]).toEqual([2, expect.stringContaining('10.96.0.1')])
  await certlet.ok('cluster renew --control-plane node-1 --if-needed --add-san API.example.com --remove-san node-2')

  expect(controlPlanes.map(namesOf)).toEqual(expected)
  expect(parse(objects.get(KUBEADM_CONFIG).data.ClusterConfiguration).apiServer.certSANs).toEqual(['api.example.com'])
  expect(controlPlanes.flatMap(startsOf)).toEqual(Array(8).fill(1))
})

test('--resume renews the control plane that failed, and keeps what was renewed', async () => {
  const { controlPlanes, certlet } = await kubeadmCluster({ controlPlanes: 2 })
  const serials = () => controlPlanes.map((node) => node.leaf('apiserver').serialNumber)
  const [, old] = serials()
  controlPlanes[1].standIn('cp', 'exit 1')

  const first = await certlet.json('cluster renew --control-plane node-1')
  const [renewed, untouched] = serials()
  expect([first.exitCode, outcomes(first), untouched]).toEqual([1, ['renewed', 'failed'], old])

  controlPlanes[1].standIn('cp', 'real "$@"')
  await certlet.ok('cluster renew --control-plane node-1 --resume')
  expect(serials()).toEqual([renewed, expect.not.stringMatching(old)])
})

test('with an external etcd it renews all else, and fails only once that login is due', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  // The stand-in goes on serving, as an etcd on another host would.
  const etcdFiles = readdirSync(cp.path('/etc/kubernetes/pki/etcd')).filter((file) => file !== 'ca.crt')
  for (const file of etcdFiles) rmSync(cp.path(`/etc/kubernetes/pki/etcd/${file}`))
  rmSync(cp.path('/etc/kubernetes/manifests/etcd.yaml'))
  rmSync(cp.path(`/proc/${cp.etcd.pid}`), { recursive: true })
  const { serialNumber } = cp.leaf('apiserver-etcd-client')

  const { stderr } = await certlet.ok(`cluster renew ${named}`)
  expect([daysLeft(cp.leaf('apiserver')), cp.leaf('apiserver-etcd-client').serialNumber]).toEqual([365, serialNumber])
  expect(stderr).toMatch(/apiserver-etcd-client .* is not renewed/)

  await cp.reissue('apiserver-etcd-client', { daysLeft: 20 })
  const due = await certlet.json(`cluster renew ${named} --if-needed`)
  expect([due.exitCode, due.nodes[0].error.code]).toEqual([1, 'external-ca'])
})

test('restarts no scheduler beside an API server that is down for another reason', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  cp.apiServer.intercept = ({ path }) => (path === '/readyz' ? [500, 'not ready'] : undefined)
  const before = filesOf(cp)
  const report = await certlet.json(`cluster renew ${named} --timeout 1s`)
  expect([report.nodes[0].error.code, startsOf(cp), filesOf(cp)]).toEqual(['api-not-ready', [1, 1, 1, 1], before])
})
