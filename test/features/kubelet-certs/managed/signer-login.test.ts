import { X509Certificate } from 'node:crypto'
import { expect, test } from 'vitest'
import { readOn, servedCluster } from '../../../support/ca-rotation.js'
import { outcomes, serial } from '../../../support/cluster.js'
import { tlsBootstrapKubelet } from '../../../support/tls-bootstrap-kubelet.js'

test("a signer's control plane asks anew only when told to, and its CA files follow a rotation", async () => {
  const { certlet, node, oldCa } = await servedCluster(1)
  const signer = Object.assign(tlsBootstrapKubelet(node), { dir: certlet.dir })
  await certlet.ok('node edit node-1 --managed-by signer')
  const [before, restarts] = [await serial(node), node.restarts]

  const plain = await certlet.ok('certs rotate')
  expect(plain.nodes).toMatchObject([
    { outcome: 'skipped', detail: expect.stringContaining('--include-signer node-1') },
  ])
  expect((await certlet.json('certs rollback node-1')).error.code).toBe('not-managed')
  expect(outcomes(await certlet.ok('certs rotate --include-signer'))).toEqual(['rotated'])
  expect([(await serial(node)) === before, node.restarts - restarts]).toEqual([false, 1])

  const isFrom = async (pem) => (await node.served()).verify(new X509Certificate(pem).publicKey)
  expect(outcomes(await certlet.ok('pki rotate --no-restart'))).toEqual(['skipped'])
  expect([await isFrom(oldCa), node.restarts - restarts]).toEqual([true, 1])
  for (const file of ['kubelet-ca.crt', 'kubelet-ca.key']) expect(readOn(node, file)).toBe(certlet.read(`pki/${file}`))
  expect(outcomes(await certlet.ok('pki rotate'))).toEqual(['rotated'])
  expect([await isFrom(certlet.read('pki/kubelet-ca.crt')), signer.requests]).toEqual([true, 3])
})
