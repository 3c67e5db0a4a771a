import { expect, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { cli, initialised } from '../../support/cli.js'
import { host } from '../hosts.js'

const [bastion, first, second] = [host(1), host(2), host(3)]

describePage('docs/access.md', (open) => {
  test('logs in with a key, through a bastion, and with OpenSSH', async () => {
    const certlet = await initialised()
    const page = open(certlet, {
      'worker-1': first.name,
      '192.0.2.11': first.address,
      'worker-2': second.name,
      '192.0.2.12': second.address,
      'jump.example.com': bastion.name,
    })
    await page.runBlock('certlet node bootstrap worker-1')
    expect((await certlet.ok('node list')).nodes).toMatchObject([{ via: 'openssh' }, { bastion: 'ops@n1' }])
    await certlet.ok('certs status')
  })

  test('reads a cluster by pod', async () => {
    const page = open(cli({ env: { KUBECONFIG: process.env.KUBECONFIG } }))
    expect((await page.run('certlet cluster status --via pod')).stdout).toContain('apiserver')
  })
})
