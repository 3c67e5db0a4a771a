import { expect, test } from 'vitest'
import { kubeadmCluster } from '../support/kubeadm.js'
import { describePage } from './page.js'

describePage('README.md', (open) => {
  test('lists the certificates and renews them', async () => {
    const { certlet, cp } = await kubeadmCluster()
    const before = cp.leaf('apiserver').serialNumber
    const [status] = await open(certlet, { 'ops@cp-1': cp.name }).runBlock('certlet cluster status')
    expect(status.stdout).toContain('apiserver')
    expect(cp.leaf('apiserver').serialNumber).not.toBe(before)
  })
})
