// The README's setup makes the cluster that the other page monitors.
import { mkdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { pathOf } from '../../docs/markdown.js'
import { describePage } from '../../docs/page.js'
import { cli, scratch } from '../../support/cli.js'
import { host } from '../hosts.js'

const env = { KUBECONFIG: process.env.KUBECONFIG }
const repository = scratch()
const folder = cli({ dir: join(repository, 'cluster'), env })

describePage('README.md', (open) => {
  test('setup asks, and then doctor finds nothing', async () => {
    await execa(pathOf('test/lab/image'), ['node', 'n1'])
    mkdirSync(folder.dir)
    const page = open(folder)
    const { stdout } = await page.run('certlet setup', { typed: 'y\n' })
    expect(stdout).toContain('[y/N]')
    expect((await host(2).served()).issuer).toContain('kubelet-ca')
    await page.run('certlet doctor')
  })
})

describePage('docs/monitoring.md', (open) => {
  test('a kubeconfig alone gives the findings and the dates', async () => {
    const certlet = cli({ env })
    await open(certlet).runBlock('certlet doctor')
    expect(certlet.read('certificates.csv')).toMatch(/^n1,apiserver,/m)
  })

  test('the folder gives metrics', async () => {
    const results = await open(folder).runBlock('certlet certs status')
    for (const { stdout } of results) expect(stdout).toMatch(/^certlet_\w+\{.*node="n2"/m)
  })

  test('a job has the folder without its key, and the key as a secret file', async () => {
    const key = join(scratch(), 'ca.key')
    renameSync(join(folder.dir, 'pki/kubelet-ca.key'), key)
    const job = cli({ dir: repository, env: { ...env, CA_KEY_FILE: key } })
    await open(job).runBlock('export CERTLET_DIR')
    expect(JSON.parse(job.read('doctor.json'))).toMatchObject({ examined: 3, findings: [] })
  })
})
