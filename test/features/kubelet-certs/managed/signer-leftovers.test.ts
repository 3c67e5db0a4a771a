import { existsSync } from 'node:fs'
import { expect, test } from 'vitest'
import { signerLag } from '../../../../src/features/ca/rotation/clients.js'
import { failure, startApiServer } from '../../../support/api-server.js'
import { initialised } from '../../../support/cli.js'
import { cluster } from '../../../support/cluster.js'
import { inContext, kubeletNode, recordSigned } from '../../../support/signed-nodes.js'
import { tlsBootstrapKubelet } from '../../../support/tls-bootstrap-kubelet.js'

test('a Lease that cannot be read counts as lag, unless it is forbidden and no signer is known', async () => {
  const [certlet, kubelet] = await Promise.all([initialised(), kubeletNode('a')])
  const api = await startApiServer({ nodes: [kubelet.node] })
  const lagWith = async (status) => {
    api.intercept = ({ path }) => (status && path.includes('/leases') ? failure(status, 'no') : undefined)
    return (await inContext(certlet, api, signerLag))?.code
  }
  expect([await lagWith(403), await lagWith(500)]).toEqual([undefined, 'signer-lags'])
  await recordSigned(certlet, [kubelet])
  expect([await lagWith(403), await lagWith()]).toEqual(['signer-lags', undefined])
})

test('a restored node keeps no key that the signer certified', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const signer = Object.assign(tlsBootstrapKubelet(node), { dir: certlet.dir })
  await certlet.ok('node edit node-1 --managed-by signer')
  expect(existsSync(signer.current)).toBe(true)
  await certlet.ok('node remove node-1 --restore')
  expect(existsSync(signer.current)).toBe(false)
})
