import { X509Certificate } from 'node:crypto'
import { expect, test } from 'vitest'
import { TransactionClient } from '../../../../src/core/node/transaction.js'
import { finishUnfinished } from '../../../../src/features/cluster-certs/change/unfinished.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { inspected, NO_WAITS, renew, renewal, startsOf } from './scene.js'

const serialOf = (pem) => new X509Certificate(pem).serialNumber
const CLEAN = { unproven: [], error: undefined }

test('an expired control plane comes back, with every certificate proven', async () => {
  const { cp, expire } = await kubeadmCluster()
  await expire()
  const { proof } = await renew(cp, 'all', { together: async () => {} })
  expect(proof).toMatchObject(CLEAN)
  expect([cp.isReady(), cp.apiServer.isReady()]).toEqual([true, true])
})

test('only a process that does not reload its certificate is restarted', async () => {
  const { cp } = await kubeadmCluster()
  const { restarts } = cp
  const { proof } = await renew(cp, ['apiserver', 'etcd-peer', 'scheduler.conf'])
  expect(proof).toEqual({ ...CLEAN, restarted: ['kube-scheduler'] })
  expect([startsOf(cp), cp.restarts]).toEqual([[1, 1, 2, 1], restarts])
  expect(serialOf(cp.scheduler.login)).toBe(cp.leaf('scheduler.conf').serialNumber)
})

test('a login that is rejected is undone before anything restarts', async () => {
  const { cp } = await kubeadmCluster()
  const { serialNumber } = cp.leaf('scheduler.conf')
  cp.apiServer.intercept = ({ client }) =>
    client && serialOf(client) !== serialNumber ? [401, { message: 'Unauthorized' }] : undefined
  const { state, error } = await renew(cp, ['scheduler.conf'], { parameters: NO_WAITS })
  expect([state, error.message]).toEqual(['undone', 'the login with scheduler.conf failed (status 401: Unauthorized)'])
  expect([cp.leaf('scheduler.conf').serialNumber, startsOf(cp)]).toEqual([serialNumber, [1, 1, 1, 1]])
})

test('an etcd that does not reload is not restarted if that would cost the quorum', async () => {
  const { cp, controlPlanes } = await kubeadmCluster({ controlPlanes: 3 })
  cp.etcd.reloads = false
  await controlPlanes[2].etcd.stop()
  const { state, error } = await renew(cp, ['etcd-server'], { parameters: NO_WAITS })
  expect([state, cp.etcd.starts]).toEqual(['undone', 1])
  expect(error.message).toMatch(/shows another certificate.*etcd was not restarted/)
})

test('a change that a killed run left is proven and confirmed', async () => {
  const { cp } = await kubeadmCluster()
  const { node, transaction } = await renewal(cp, ['admin.conf'])
  await new TransactionClient(node, transaction).apply(0)
  const { serialNumber } = cp.leaf('admin.conf')
  const { pki } = await inspected(cp)
  expect(await finishUnfinished(node, pki)).toMatchObject({ state: 'proven', proof: CLEAN })
  expect([await finishUnfinished(node, pki), cp.leaf('admin.conf').serialNumber]).toEqual([undefined, serialNumber])
})
