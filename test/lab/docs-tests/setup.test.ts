import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { cli, scratch } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { join, kubectl, verdictOn } from '../kubernetes.js'

const [plane, worker, newWorker] = [host(1), host(2), host(4)]
const AGREE = { typed: 'y\n' }

describePage('docs/setup.md', (open) => {
  test('sets a cluster up, takes in a new node, and goes back to stock', async () => {
    await execa(fileURLToPath(new URL('../image', import.meta.url)), ['node', plane.name])
    // From the home folder, so that each later command must find the cluster folder by itself.
    const home = scratch()
    const certlet = cli({ dir: home, env: { HOME: home, KUBECONFIG: process.env.KUBECONFIG } })
    const page = open(certlet, { '192.0.2.0/24': '192.0.2.0/24' })

    await page.run('certlet setup --via pod --dry-run')
    await page.run('certlet setup --via pod', AGREE)
    await page.run('certlet doctor')
    expect((await worker.served()).issuer).toContain('kubelet-ca')

    await page.run('certlet pki backup', { env: { CERTLET_PASSPHRASE: 'a long enough passphrase' } })
    expect(existsSync(`${home}/cluster.backup`)).toBe(true)

    await join(newWorker)
    await eventually(async () => (await verdictOn(newWorker)) === 'ok', 'the new node to be verified')
    expect((await page.run('certlet certs status')).stdout).toContain(newWorker.name)
    await page.run('certlet setup --allow-cidr', AGREE)
    expect(await kubectl('get', 'deployments', '--namespace=certlet-system', '--output=json')).toContain('192.0.2.0/24')

    expect((await page.run('kubectl -n certlet-renewer logs')).stdout).toMatch(/^\{/)

    await page.run('certlet setup --undo', AGREE)
    expect((await worker.served()).issuer).not.toContain('kubelet-ca')
    expect(await verdictOn(worker)).toBe('ok')
  })
})
