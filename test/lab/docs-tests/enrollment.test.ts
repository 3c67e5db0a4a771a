import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { beforeAll, expect, test } from 'vitest'
import { shellQuote } from '../../../src/lib/text.js'
import { pathOf } from '../../docs/markdown.js'
import { describePage } from '../../docs/page.js'
import { cli } from '../../support/cli.js'
import { binary } from '../binary.js'
import { type Host, host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { kubeconfigOf, provideVolume } from '../signer-tests/deployments.js'

const [byHostKey, byToken, newcomer] = [host(2), host(3), host(4)]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
const inFolder = (name: string) => join(certlet.dir, name)
const EXAMPLES = {
  '192.0.2.10': '10.99.0.1',
  'worker-1': byHostKey.name,
  'worker-4': byToken.name,
  '192.0.2.14': byToken.address,
  'worker-5': newcomer.name,
  '192.0.2.15': newcomer.address,
  'registry.example.com/certlet:0.1.0': 'lab.invalid/certlet:latest',
  'enroll.example.com': 'enroll.example.com',
  templates: pathOf('templates'),
}

/** With the node's own executable: a timer must not run the test's, which is in a temporary folder. */
const on = ({ name }: Host) => ({ on: name, env: { PATH: process.env.PATH } })

const listening = (service) => once(service.stdout, 'data')

async function expectEnrolled(node: Host) {
  const ca = new X509Certificate(certlet.read('pki/kubelet-ca.crt'))
  expect((await node.served()).verify(ca.publicKey)).toBe(true)
  expect(await node.sh('systemctl is-active certlet-agent.timer')).toBe('active')
}

beforeAll(async () => {
  for (const line of ['pki init', 'node import --from-cluster']) await certlet.ok(line)
  copyFileSync(inFolder('pki/kubelet-ca.crt'), inFolder('kubelet-ca.crt'))
  const [built] = await Promise.all([binary(), execa(pathOf('test/lab/image'))])
  for (const node of [byHostKey, byToken, newcomer]) await node.sh(`cp ${shellQuote(built)} /usr/bin/certlet`)
}, 600_000)

describePage('docs/enrollment.md', (open) => {
  test('enrolls a node by a token', async () => {
    const page = open(certlet, EXAMPLES)
    await listening(page.start('certlet serve enrollment'))
    await page.run('certlet token create worker-4')
    await page.runBlock('certlet agent enroll', on(byToken))
    await expectEnrolled(byToken)
  })

  test('runs the service as a pod', async () => {
    await kubectl('create', 'namespace', 'certlet-system')
    await provideVolume('certlet-system', byHostKey)
    await open(certlet, EXAMPLES).runBlock('certlet manifests --service enrollment')
    expect(readFileSync(join(process.env.HOME, 'cluster.tar'), 'latin1')).toContain(certlet.read('pki/kubelet-ca.crt'))
  })

  test('enrolls a node by its host key', async () => {
    const page = open(certlet, EXAMPLES)
    // A lab host's sshd keeps its key elsewhere.
    const hostKey = await byHostKey.sh(`cd /etc/ssh; rm -f ssh_host_*
      ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key; cat ssh_host_ed25519_key.pub`)
    writeFileSync(inFolder('ssh_host_ed25519_key.pub'), hostKey)
    await page.run('certlet node edit')
    await listening(page.start('certlet serve enrollment'))
    await page.run('certlet agent enroll', on(byHostKey))
    await expectEnrolled(byHostKey)
  })

  test('joins a host to the cluster', async () => {
    const page = open(certlet, EXAMPLES)
    copyFileSync(await kubeconfigOf('certlet-enrollment'), inFolder('enrollment.conf'))
    await page.run('kubectl apply -f templates')
    await listening(page.start('certlet serve enrollment'))
    await page.run('certlet token create worker-5')
    await page.run('certlet agent enroll', on(newcomer))
    await expectEnrolled(newcomer)
    await kubectl('wait', '--for=condition=Ready', `node/${newcomer.name}`)
  })
})
