import { X509Certificate } from 'node:crypto'
import { copyFileSync, mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { kubeadmCluster } from '../support/kubeadm.js'
import { describePage } from './page.js'

const caOf = (node) => new X509Certificate(readFileSync(node.path('/etc/kubernetes/pki/ca.crt')))

describePage('docs/cluster-ca.md', (open) => {
  test('extends the CAs, then replaces them', async () => {
    const { certlet, cp } = await kubeadmCluster()
    const page = open(certlet, { 'ops@cp-1': cp.name })
    const kubeconfig = join(certlet.env.HOME, '.kube/config')
    mkdirSync(join(certlet.env.HOME, '.kube'))
    copyFileSync(cp.path('/etc/kubernetes/admin.conf'), kubeconfig)
    const first = caOf(cp)

    await page.run('certlet cluster ca extend')
    expect(Date.parse(caOf(cp).validTo)).toBeGreaterThan(Date.parse(first.validTo))

    await page.runBlock('certlet cluster ca rotate')
    expect(caOf(cp).publicKey.equals(first.publicKey)).toBe(false)
    const [, login] = /client-certificate-data: (\S+)/.exec(readFileSync(kubeconfig, 'utf8'))
    expect(new X509Certificate(Buffer.from(login, 'base64')).verify(caOf(cp).publicKey)).toBe(true)
  })
})
