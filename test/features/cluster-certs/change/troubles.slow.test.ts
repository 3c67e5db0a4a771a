import { X509Certificate } from 'node:crypto'
import { utimesSync } from 'node:fs'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { apply, NO_WAITS, renew, renewal, startsOf } from './scene.js'

const serialOf = (pem) => new X509Certificate(pem).serialNumber
const together = async () => {}

test('a server that shows its earlier certificate is restarted', async () => {
  const { cp } = await kubeadmCluster()
  cp.etcd.reloads = cp.apiServer.reloads = false
  const { proof } = await renew(cp, ['apiserver', 'etcd-server'], {
    parameters: { reload_seconds: 0, api_reload_seconds: 0 },
  })
  expect([proof.restarted, startsOf(cp)]).toEqual([
    ['kube-apiserver', 'etcd'],
    [2, 2, 1, 1],
  ])
})

test('unattended, the only API server and etcd member are not restarted, and the rest is renewed', async () => {
  const { cp } = await kubeadmCluster()
  cp.etcd.reloads = cp.apiServer.reloads = false
  const parameters = { reload_seconds: 0, api_reload_seconds: 0 }
  const unattended = { hasOtherApiServer: false }
  const { state, proof } = await renew(cp, ['apiserver', 'etcd-server', 'scheduler.conf'], { parameters, unattended })
  expect([state, proof.error.code, startsOf(cp)]).toEqual(['proven', 'restart-needed', [1, 1, 2, 1]])
  expect(proof.error.message).toMatch(/^kube-apiserver.* etcd did not load/)
  expect(serialOf(cp.scheduler.login)).toBe(cp.leaf('scheduler.conf').serialNumber)
  // The operator's run, which the error asks for.
  const attended = await renew(cp, [], { parameters })
  expect([attended.proof.error, startsOf(cp)]).toEqual([undefined, [2, 2, 2, 1]])
})

test('unattended, one server of three is restarted', async () => {
  const { cp } = await kubeadmCluster({ controlPlanes: 3 })
  cp.etcd.reloads = cp.apiServer.reloads = false
  const parameters = { reload_seconds: 0, api_reload_seconds: 0 }
  const { proof } = await renew(cp, ['apiserver', 'etcd-server'], {
    parameters,
    unattended: { hasOtherApiServer: true },
  })
  expect([proof.error, startsOf(cp)]).toEqual([undefined, [2, 2, 1, 1]])
})

test('the request that makes the API server load its kubelet client pair is sent by certlet', async () => {
  const { cp } = await kubeadmCluster()
  const requests = []
  cp.apiServer.intercept = ({ path, headers }) => {
    if (path.includes('/proxy/')) requests.push(headers.connection === 'Upgrade')
  }
  const { proof } = await renew(cp, ['apiserver-kubelet-client', 'front-proxy-client'], { restartApiServer: true })
  expect([proof.unproven, proof.restarted, requests]).toEqual([[], ['kube-apiserver'], [false, true, false]])
})

test('a check that failed before does not undo the renewal', async () => {
  const { cp } = await kubeadmCluster()
  cp.apiServer.intercept = ({ path }) => (path === '/readyz' ? [500, 'failed'] : undefined)
  const { state, proof } = await renew(cp, ['admin.conf'])
  expect([state, proof.error]).toEqual(['proven', undefined])
  expect(proof.unproven).toEqual(['the health check of kube-apiserver failed (status 500), and did so before too'])
})

test('a scheduler that does not start on its new login gets the earlier one back', async () => {
  const { cp } = await kubeadmCluster()
  const { serialNumber } = cp.leaf('scheduler.conf')
  cp.scheduler.canStart = () => cp.leaf('scheduler.conf').serialNumber === serialNumber
  const parameters = { back_off_seconds: 0, start_seconds: 2 }
  const { state, error } = await renew(cp, ['scheduler.conf', 'controller-manager.conf'], { parameters })
  expect([state, error.message]).toEqual(['undone', 'kube-scheduler is not running'])
  expect(serialOf(cp.scheduler.login)).toBe(serialNumber)
  expect(serialOf(cp.controllerManager.login)).toBe(cp.leaf('controller-manager.conf').serialNumber)
})

test('a long back-off is ended by a restart of the kubelet', async () => {
  const { cp } = await kubeadmCluster()
  let attempts = 0
  cp.scheduler.canStart = () => ++attempts > 1
  const { proof } = await renew(cp, ['scheduler.conf'], { parameters: { back_off_seconds: 0 } })
  expect([proof.restarted, proof.error]).toEqual([['kube-scheduler', 'kubelet'], undefined])
})

test('a back-off that may not be ended keeps the new login, and is an error', async () => {
  const { cp } = await kubeadmCluster()
  const { restarts } = cp
  utimesSync(cp.path('/var/lib/kubelet/config.yaml'), new Date(), new Date())
  cp.scheduler.canStart = () => false
  const { state, proof } = await renew(cp, ['scheduler.conf'], { parameters: { ...NO_WAITS, back_off_seconds: 0 } })
  expect([state, proof.error.code, cp.restarts]).toEqual(['proven', 'still-down', restarts])
})

test('a process that cannot be ended is no success', async () => {
  const { cp } = await kubeadmCluster()
  cp.write('bin/kill', '#!/bin/sh\nexit 1\n')
  const { state, error } = await renew(cp, ['scheduler.conf'], { parameters: { grace_scheduler: 0, timeout: 0 } })
  expect([state, error.message]).toEqual(['undone', 'kube-scheduler could not be restarted'])
})

test('with no replacements, what is stale is restarted and what is down is started', async () => {
  const { cp } = await kubeadmCluster()
  await cp.reissue('scheduler.conf')
  utimesSync(cp.path('/etc/kubernetes/scheduler.conf'), new Date(), new Date())
  await cp.controllerManager.stop()
  const { proof } = await renew(cp, [])
  expect([proof.restarted, proof.error, startsOf(cp)]).toEqual([['kube-scheduler', 'kubelet'], undefined, [1, 1, 2, 2]])
})

test('one expired control plane of three keeps its new files, and asks for the others', async () => {
  const { cp, controlPlanes, expire } = await kubeadmCluster({ controlPlanes: 3 })
  await expire()
  const { state, proof } = await renew(cp, 'all', { together })
  expect([state, proof.error.code]).toEqual(['proven', 'no-quorum'])
  expect(proof.error.hint.match(/--control-plane/g)).toHaveLength(2)
  const second = await renew(controlPlanes[1], 'all', { together })
  expect(second.proof.error).toBeUndefined()
})

test.each([
  ['has expired', { daysLeft: -1 }],
  ['is embedded', { isEmbedded: true }],
])("a worker's login that %s is replaced, and its kubelet restarted", async (_, login) => {
  const { cp, worker } = await kubeadmCluster({ workers: 1 })
  await worker.reissue('kubelet.conf', login)
  const { proof } = await renew(worker, 'all', { signer: cp })
  expect([proof.restarted, proof.unproven, proof.error, worker.isReady()]).toEqual([['kubelet'], [], undefined, true])
})

test('a kubelet that does not renew its Lease is no success', async () => {
  const { cp, worker, expire } = await kubeadmCluster({ workers: 1 })
  await expire(worker)
  const lease = { spec: { renewTime: '2020-01-01T00:00:00.000000Z' } }
  cp.apiServer.intercept = ({ path }) => (path.includes('/leases/') ? [200, lease] : undefined)
  const { proof } = await renew(worker, 'all', { signer: cp, parameters: NO_WAITS })
  expect(proof.error.message).toMatch(/has not renewed its Lease/)
})

test('a revert keeps the replacement of an expired login, and restarts its process on it', async () => {
  const { cp } = await kubeadmCluster()
  await cp.age(-1)
  const change = await renewal(cp, 'all')
  const { state } = await apply({ ...change, transaction: { ...change.transaction, activate: [['false']] } })
  expect([state, cp.isReady(), cp.apiServer.isReady()]).toEqual(['undone', true, true])
  expect(serialOf(cp.scheduler.login)).toBe(cp.leaf('scheduler.conf').serialNumber)
})

test('a repair has failed if a new login is rejected, though the expired one was too', async () => {
  const { cp, expire } = await kubeadmCluster()
  await expire()
  cp.apiServer.intercept = ({ path, client }) =>
    path === '/api' && new X509Certificate(client).subject.includes('scheduler') ? [401, 'no'] : undefined
  const { proof } = await renew(cp, 'all', { together, parameters: NO_WAITS })
  expect(proof.error.message).toBe('the login with scheduler.conf failed (status 401)')
})

test('a back-off that the kubelet reports as long is ended without the wait', async () => {
  const { cp } = await kubeadmCluster()
  let attempts = 0
  cp.scheduler.canStart = () => ++attempts > 1
  const pods =
    'HTTP/1.1 200 OK\\r\\n\\r\\n{"message":"back-off 1m20s restarting failed container=kube-scheduler pod=a"}'
  const { stdout: curl } = await execa('sh', ['-c', 'command -v curl'])
  cp.standIn('curl', `for url; do :; done\ncase $url in */pods) printf '${pods}' ;; *) exec ${curl} "$@" ;; esac`)
  const { proof } = await renew(cp, ['scheduler.conf'], { parameters: { back_off_seconds: 1000, start_seconds: 20 } })
  expect([proof.restarted, proof.error]).toEqual([['kube-scheduler', 'kubelet'], undefined])
})

test('an API server that reloads late is waited for', async () => {
  const { cp } = await kubeadmCluster()
  const { serialNumber } = cp.leaf('apiserver')
  let handshakes = 0
  Object.defineProperty(cp.apiServer, 'reloads', {
    get: () => cp.leaf('apiserver')?.serialNumber !== serialNumber && ++handshakes > 5,
  })
  const { proof } = await renew(cp, ['apiserver'], { parameters: { reload_seconds: 0 } })
  expect([proof.restarted, cp.apiServer.starts]).toEqual([[], 1])
})
