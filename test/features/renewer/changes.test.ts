import { once } from 'node:events'
import { createServer } from 'node:tls'
import { expect, onTestFinished, test } from 'vitest'
import { ControlPlaneChanges } from '../../../src/features/renewer/changes.js'
import { opensslCertificate, opensslKey } from '../../support/openssl.js'

test('a restart or another certificate is a change; an outage or a pod on another node is not', async () => {
  const key = opensslKey()
  const pair = () => ({ key, cert: opensslCertificate({ subject: '/CN=kube-apiserver', key }).pem })
  const server = createServer(pair())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  const annotations = {
    'kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint': `127.0.0.1:${server.address().port}`,
  }
  const podOn = (nodeName, containerID) => ({
    metadata: { annotations },
    spec: { nodeName },
    status: { containerStatuses: [{ containerID }] },
  })
  const pods = [podOn('cp', 'first')]
  const changes = new ControlPlaneChanges({ list: async (_, read) => pods.map(read) })
  const changed = () => changes.among(['cp'], new AbortController().signal)

  expect([await changed(), await changed()]).toEqual([[], []])
  server.setSecureContext(pair())
  expect([await changed(), await changed()]).toEqual([['cp'], []])
  pods[0] = podOn('cp', 'second')
  expect(await changed()).toEqual(['cp'])
  pods.push(podOn('worker', 'any'))
  server.close()
  expect(await changed()).toEqual([])
})
