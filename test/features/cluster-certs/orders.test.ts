import { afterAll, describe, expect, test } from 'vitest'
import { inspectPki } from '../../../src/features/cluster-certs/inventory/inspect.js'
import { rowsOf } from '../../../src/features/cluster-certs/inventory/rows.js'
import { restartsForLoopback } from '../../../src/features/cluster-certs/renew/control-planes.js'
import { ordersFor } from '../../../src/features/cluster-certs/renew/orders.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { startKubeadmCluster } from '../../support/kubeadm.js'
import { connectTo } from '../../support/local-node.js'

const cluster = await startKubeadmCluster()
afterAll(cluster.close)
await cluster.cp.reissue('etcd-healthcheck-client', { daysLeft: 100 })
const pki = await inspectPki(await connectTo(cluster.cp), 'control-plane')

describe('which certificates a renewal takes', () => {
  const inDays = (days) => new Date(Date.now() + days * DAY)
  const names = (policy, now, of = pki) => ordersFor(of, { targets: [], ...policy }, now).map(({ leaf }) => leaf.name)
  const withLeaf = (name, change) => ({
    ...pki,
    leaves: pki.leaves.map((leaf) => (leaf.name === name ? { ...leaf, ...change(leaf) } : leaf)),
  })

  test('all eleven, but not a login that the kubelet rotates', () => {
    expect(names({ ifNeeded: false })).toHaveLength(11)
    expect(names({ ifNeeded: false })).not.toContain('kubelet.conf')
  })

  test('--if-needed takes the last third of a life', () => {
    expect(names({ ifNeeded: true })).toEqual(['etcd-healthcheck-client'])
    expect(names({ ifNeeded: true }, inDays(175))).toEqual(['etcd-healthcheck-client'])
    expect(names({ ifNeeded: true }, inDays(182))).toHaveLength(11)
  })

  test("the kubelet's login is taken only once it has expired", () => {
    expect(names({ ifNeeded: true }, inDays(299))).not.toContain('kubelet.conf')
    expect(names({ ifNeeded: true }, inDays(301))).toContain('kubelet.conf')
  })

  test('a login that no kubelet rotates is like any other', () => {
    const unrotated = withLeaf('kubelet.conf', () => ({ rotatesItself: false }))
    expect(names({ ifNeeded: false }, undefined, unrotated)).toContain('kubelet.conf')
    expect(names({ ifNeeded: true }, undefined, unrotated)).not.toContain('kubelet.conf')
  })

  test('a pair whose key does not match is needed', () => {
    const broken = withLeaf('apiserver', () => ({ keyMatches: false }))
    expect(names({ ifNeeded: true }, undefined, broken)).toContain('apiserver')
  })

  test("a new name takes the API server's certificate, and keeps its others", () => {
    const sans = { add: ['api.example.com'], remove: [] }
    const order = ordersFor(pki, { ifNeeded: true, sans, targets: [] }).find(({ leaf }) => leaf.name === 'apiserver')
    expect(order.names).toEqual([...order.leaf.chain[0].sans, 'api.example.com'])
  })

  test('--resume leaves out what the interrupted run wrote, unless it is due', () => {
    const written = withLeaf('apiserver', () => ({ modifiedAt: new Date() }))
    const policy = { ifNeeded: false, resumedSince: new Date(Date.now() - 1000) }
    expect(names(policy, undefined, written)).toHaveLength(10)
    expect(names(policy, inDays(200), written)).toContain('apiserver')
  })

  test('a certificate lasts a year, or as long as the earlier one was made to', () => {
    const lifetimeOf = (of, lifetimeMs) =>
      ordersFor(of, { ifNeeded: false, lifetimeMs, targets: [] }).find(({ leaf }) => leaf.name === 'apiserver')
        .lifetimeMs
    const lasting = (days) =>
      withLeaf('apiserver', ({ chain: [old] }) => ({
        chain: [
          Object.create(old, {
            notBefore: { value: new Date(old.notAfter - days * DAY) },
            isSignedBy: { value: () => true },
          }),
        ],
      }))
    expect(lifetimeOf(pki)).toBe(YEAR)
    expect(lifetimeOf(lasting(301))).toBe(YEAR)
    expect(lifetimeOf(lasting(1000))).toBe(1000 * DAY)
    expect(lifetimeOf(lasting(1000), DAY)).toBe(DAY)
  })
})

test('each certificate is ok until the date that its row gives, and no longer', () => {
  const rows = rowsOf('cp', pki, new Date()).filter(({ status, kind }) => status === 'ok' && kind !== 'ca')
  expect(rows.length).toBeGreaterThan(10)
  for (const { name, okUntil } of rows) {
    const statusAt = (time) => rowsOf('cp', pki, new Date(time)).find((row) => row.name === name).status
    expect([name, statusAt(+okUntil), statusAt(+okUntil + 1)]).toEqual([name, 'ok', 'expiring'])
  }
})

test.each([
  [undefined, true],
  [{ hasOtherApiServer: true }, true],
  [{ hasOtherApiServer: false }, false],
])('a loopback certificate that is due, with unattended %j, restarts the API server: %j', (unattended, restarts) => {
  const loopback = { notBefore: new Date(Date.now() - YEAR), notAfter: new Date(Date.now() + DAY) }
  expect(restartsForLoopback({ loopback }, unattended)).toBe(restarts)
  expect(restartsForLoopback(pki, unattended)).toBe(false)
})
