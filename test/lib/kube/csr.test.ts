import { expect, onTestFinished, test } from 'vitest'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { awaitCertificate, createCsr } from '../../../src/lib/kube/csr.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { startApiServer } from '../../support/api-server.js'

test('the wait for a signer that never answers ends, and names kube-controller-manager', async () => {
  const api = await startApiServer()
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 30_000)
  onTestFinished(() => client.close())
  const csr = await createCsr(client, 'a', { request: 'PEM', signerName: 'example.com/none', usages: [] })
  const unsigned = { code: 'csr-unsigned', hint: expect.stringContaining('kube-controller-manager') }
  await expect(awaitCertificate(client, csr, 100)).rejects.toMatchObject(unsigned)
})
