// On sandbox nodes, as three control planes take too long for CI. The tier ca-ha does the same on real ones.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { kubeadmCluster } from '../../support/kubeadm.js'

describePage('docs/cluster-ca.md', (open) => {
  test('replaces the CAs after a theft', async () => {
    const { certlet, controlPlanes } = await kubeadmCluster({ controlPlanes: 3 })
    const keys = () =>
      new Set(controlPlanes.map((node) => readFileSync(node.path('/etc/kubernetes/pki/ca.key'), 'utf8')))
    const [stolen] = keys()
    const hosts = Object.fromEntries(controlPlanes.map(({ name }, index) => [`ops@cp-${index + 1}`, name]))
    await open(certlet, hosts).run('certlet cluster ca rotate --compromised')
    expect(keys().size).toBe(1)
    expect(keys()).not.toContain(stolen)
  })
})
