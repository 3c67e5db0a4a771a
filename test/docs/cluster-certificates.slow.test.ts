import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { kubeadmCluster } from '../support/kubeadm.js'
import { describePage } from './page.js'

describePage('docs/cluster-certificates.md', (open) => {
  test('renews, goes back, adds a name, and makes kubeconfigs', async () => {
    const { certlet, cp } = await kubeadmCluster()
    const page = open(certlet, { 'ops@cp-1': cp.name, 'cp-1': cp.name, 'api.example.com': 'api.example.com' })
    const before = cp.leaf('apiserver').serialNumber

    await page.runBlock('certlet cluster status')
    expect(cp.leaf('apiserver').serialNumber).not.toBe(before)

    await page.run('certlet cluster rollback')
    expect(cp.leaf('apiserver').serialNumber).toBe(before)

    await page.run('certlet cluster renew --if-needed --add-san')
    expect(cp.leaf('apiserver').subjectAltName).toContain('DNS:api.example.com')

    await page.runBlock('certlet cluster kubeconfig')
    for (const file of ['admin.conf', 'ci.conf']) expect(parse(certlet.read(file)).users).toHaveLength(1)
  })
})
