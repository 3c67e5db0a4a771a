import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { copyFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { beforeAll, expect, test } from 'vitest'
import { pathOf } from '../../docs/markdown.js'
import { describePage } from '../../docs/page.js'
import { cli } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { kubeconfigOf, namespaceAdmin, podsOf, readyPods } from '../signer-tests/deployments.js'

// Each test starts where the one before ended.
const [worker, other] = [host(2), host(3)]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
const EXAMPLES = {
  '192.0.2.0/24': '10.99.0.0/16',
  "'worker-*'": `${worker.name} ${other.name}`,
  'worker-1': worker.name,
  'registry.example.com/certlet:0.1.0': 'lab.invalid/certlet:latest',
}

const managers = async () => (await certlet.ok('node list')).nodes.map(({ managedBy }) => managedBy)

async function expectSignerToSign() {
  const before = await other.served()
  await certlet.ok(`certs rotate ${other.name} --include-signer`)
  const after = await other.served()
  expect(after.serialNumber).not.toBe(before.serialNumber)
  expect(after.verify(new X509Certificate(certlet.read('pki/kubelet-ca.crt')).publicKey)).toBe(true)
}

beforeAll(async () => {
  copyFileSync(process.env.KUBECONFIG, join(certlet.dir, 'admin.conf'))
  for (const line of ['pki init', 'node import --from-cluster']) await certlet.ok(line)
  await execa(pathOf('test/lab/image'))
}, 600_000)

describePage('docs/signer.md', (open) => {
  test('runs in the folder, and takes nodes over', async () => {
    const page = open(certlet, EXAMPLES)
    await once(page.start('certlet serve signer').stdout, 'data')
    await page.runBlock('certlet node edit')
    expect(await managers()).toEqual(['certlet', 'certlet', 'signer'])
  })

  test('runs as pods', async () => {
    await open(certlet, EXAMPLES).runBlock('kubectl create namespace')
    await readyPods('certlet-system', 'signer', 2)
    await expectSignerToSign()
  })

  test('runs in one namespace, with a kubeconfig for the tenant', async () => {
    await kubectl('delete', '--namespace=certlet-system', 'deployment/certlet-signer')
    await eventually(async () => (await podsOf('certlet-system', 'signer')).length === 0, 'the signers to end')
    const [kubeconfigFlag] = await namespaceAdmin('tenant-a')
    copyFileSync(kubeconfigFlag.replace('--kubeconfig=', ''), join(certlet.dir, 'infra.conf'))
    copyFileSync(await kubeconfigOf('certlet-signer'), join(certlet.dir, 'signer.conf'))

    await open(certlet, EXAMPLES).runBlock('certlet manifests --overlay isolated --tenant-rbac')
    await readyPods('tenant-a', 'signer', 2)
    await expectSignerToSign()
  })
})
