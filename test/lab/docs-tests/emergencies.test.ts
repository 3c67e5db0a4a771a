import { copyFileSync, mkdirSync } from 'node:fs'
import { expect, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { cli, initialised } from '../../support/cli.js'
import { setSettings } from '../../support/cluster.js'
import { eventually, host } from '../hosts.js'
import { kubectl, verdictOn } from '../kubernetes.js'
import { expectNodesBack } from '../pki.js'
import { expire } from '../pki-scenes.js'

// These tests follow one cluster, in order.
const nodes = [host(1), host(2), host(3)]
const [plane, worker, leaked] = nodes
const CA = 'pki/kubelet-ca.crt'
const HOSTS = { 'cp-1': plane.name, 'worker-2': leaked.name }
const operator = cli()

describePage('docs/emergencies.md', (open) => {
  let firstCa: string

  test('brings an expired cluster back', async () => {
    await expire(nodes)
    const started = new Date()
    const onePlane = { ' --control-plane ops@cp-2 --control-plane ops@cp-3': '' }
    await open(cli(), HOSTS).run('certlet cluster renew', { replace: onePlane })
    await expectNodesBack(nodes, started)
    mkdirSync(`${process.env.HOME}/.kube`, { recursive: true })
    copyFileSync(process.env.KUBECONFIG, `${process.env.HOME}/.kube/config`)
  })

  test("replaces a kubelet's expired certificate", async () => {
    const certlet = await initialised()
    firstCa = certlet.read(CA)
    await certlet.ok('node import --from-cluster --user ops')
    await certlet.ok('certs rotate')
    await certlet.ok('trust apply')

    setSettings(certlet, '{ certificateLifetime: 20s }')
    await certlet.ok(`certs rotate ${worker.name}`)
    setSettings(certlet, '{}')
    await eventually(async () => Date.parse((await worker.served()).validTo) < Date.now(), 'the certificate to expire')

    await open(certlet).run('certlet certs rotate --if-needed')
    expect(await verdictOn(worker)).toBe('ok')
  })

  test('recovers a lost folder, and starts again without one', async () => {
    const page = open(operator, HOSTS)
    await page.runBlock('certlet pki import')
    expect(operator.read(`my-cluster/${CA}`)).toBe(firstCa)

    await page.runBlock('mkdir new-cluster')
    expect(await plane.sh('cat /etc/kubernetes/pki/kubelet-ca.crt')).toBe(operator.read(`new-cluster/${CA}`).trim())
    expect(await verdictOn(worker)).toBe('ok')
  })

  test('ends both keys of a leaked node', async () => {
    const certlet = cli({ dir: `${operator.dir}/new-cluster` })
    const earlierCa = certlet.read(CA)
    await leaked.sh('systemctl stop kubelet')
    const page = open(certlet, HOSTS)
    await page.runBlock('kubectl delete node')

    expect(certlet.read(CA)).not.toContain(earlierCa)
    await expect(kubectl('get', 'nodes'), 'a login from the old CA').rejects.toThrow(/logged in|Unauthorized/)
    expect((await page.shell.run(`kubectl get --raw /api/v1/nodes/${worker.name}/proxy/healthz`)).all).toBe('ok')
  })
})
