import { expect, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { cli } from '../../support/cli.js'
import { host } from '../hosts.js'
import { join, MANIFEST, verdictOn } from '../kubernetes.js'

const [plane, worker, newWorker] = [host(1), host(2), host(4)]
const serial = async () => (await newWorker.served()).serialNumber

describePage('docs/kubelets.md', (open) => {
  test('verifies kubelets, adds a node, rotates, and goes back', async () => {
    const page = open(cli({ env: { KUBECONFIG: process.env.KUBECONFIG } }), {
      'worker-1': newWorker.name,
      'worker-*': 'n*',
      '192.0.2.11': newWorker.address,
      'worker-1.example.com': 'worker-1.example.com',
    })

    await page.runBlock('mkdir my-cluster')
    expect(await plane.sh(`cat ${MANIFEST}`)).toContain('--kubelet-certificate-authority')
    expect(await verdictOn(worker)).toBe('ok')

    await page.run('certlet node bootstrap')
    await join(newWorker)
    expect(await verdictOn(newWorker)).toBe('ok')

    const first = await serial()
    await page.run('certlet certs rotate --dry-run')
    await page.run("certlet certs rotate 'worker-*'")
    expect(await serial()).not.toBe(first)
    await page.run('certlet certs rollback')
    expect(await serial()).toBe(first)
    await page.run('certlet certs rotate --if-needed')

    await page.runBlock('certlet node edit')
    expect((await newWorker.served()).subjectAltName).toContain('DNS:worker-1.example.com')

    await page.runBlock('certlet trust apply --dry-run')
    expect((await page.run('certlet trust apply --print')).stdout).toContain('scrape_configs')

    await page.runBlock('certlet trust remove')
    expect((await newWorker.served()).issuer).not.toContain('kubelet-ca')
    expect(await verdictOn(newWorker)).toBe('ok')
  })
})
