import { cpSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { applyTrust } from '../../../src/features/trust/apply.js'
import { findOutdatedClients } from '../../../src/features/trust/outdated-clients.js'
import { clusterPki, nodeObject } from '../../support/api-server.js'
import { cli, snapshot } from '../../support/cli.js'
import { BUNDLE, MANIFEST, manifestText } from '../../support/control-plane.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { CONTROL_PLANE, FLAG } from '../../support/other-ca.js'
import { inContext } from '../../support/signed-nodes.js'
import { controlPlanes, outcomes, verifying } from './scene.js'

test('a dry run shows the diff and writes nothing; then apply, apply again, and remove, which an unrecorded control plane leaves undone', async () => {
  const { trust, plane, certlet, api, recorded } = await controlPlanes()
  const files = () => snapshot(plane.path('etc'))
  const [before, folder] = [files(), snapshot(certlet.dir)]
  expect((await trust('apply --dry-run')).apiServers[0].diff).toContain(`\n+    - ${FLAG}=/${BUNDLE}\n`)
  expect([files(), snapshot(certlet.dir)]).toEqual([before, folder])

  expect(outcomes(await trust('apply'))).toEqual(['changed'])
  expect([verifying(plane.manifest()), recorded()]).toEqual([true, true])
  expect(await trust('apply')).toMatchObject({ exitCode: 0, apiServers: [{ outcome: 'skipped' }], steps: [] })
  expect(plane.starts).toBe(2)
  expect((await certlet.json('node remove node-1 --restore')).nodes[0].error.code).toBe('api-server-verifies')

  rmSync(`${certlet.dir}/pki/kubelet-ca.key`)
  api.nodes.push(nodeObject('cp-2', { InternalIP: '127.0.0.9' }, CONTROL_PLANE))
  expect(await trust('remove')).toMatchObject({ exitCode: 1, errors: [{ code: 'control-plane-not-recorded' }] })
  expect([files(), recorded()]).toEqual([before, true])
  expect(await trust('remove --force')).toMatchObject({ exitCode: 0, errors: [] })
  expect([files(), recorded()]).toEqual([before, false])
})

test('every Node that would fail is named, and --force goes on', async () => {
  const { trust, api, plane, node } = await controlPlanes(2)
  api.nodes[1].status.addresses.push({ type: 'ExternalIP', address: '203.0.113.9' })
  api.nodes.push(nodeObject('stranger'), nodeObject('win', {}, { 'kubernetes.io/os': 'windows' }))
  const { exitCode, error } = await trust('apply')
  expect([exitCode, plane.starts]).toEqual([1, 1])
  expect(error.message).toMatch(/^3 Nodes.*node-2 \(.*lacks 203.0.113.9\), stranger \(.*win \(it runs Windows/)
  const forced = await trust('apply --force')
  expect([outcomes(forced), forced.notices[0]]).toEqual([['changed', 'changed'], error.message])
  expect(forced.firstExpiry.node).toBe(node.name)
})

test('a control plane that cannot be changed stops the run before any is', async () => {
  const { trust, planes, certlet, recorded } = await controlPlanes(2)
  const refusal = async () => (await trust('apply')).error
  planes[1].write(`${MANIFEST}.bak`, manifestText())
  expect(await refusal()).toMatchObject({ code: 'rival-manifest', message: expect.stringMatching(/^node-2: .*\.bak/) })
  renameSync(planes[1].path(`${MANIFEST}.bak`), planes[1].path('etc/kubernetes/manifests/.ignored'))
  planes[1].write(MANIFEST, manifestText().replace('mountPath: /etc/kubernetes/pki', 'mountPath: /pki'))
  expect((await refusal()).code).toBe('unusual-manifest')
  await certlet.ok('node edit node-2 --role worker')
  expect((await refusal()).code).toBe('control-plane-not-recorded')
  expect([planes[0].starts, recorded()]).toEqual([1, false])
})

test('a CA that was trusted is kept, and its flag comes back without the folder or the API', async () => {
  const text = manifestText(`${FLAG}=/etc/kubernetes/pki/ca.crt`)
  const { trust, plane, certlet, api } = await controlPlanes(1, text)
  const { pem } = opensslCertificate({ subject: '/CN=kubernetes', extensions: CA_EXTENSIONS })
  plane.write('etc/kubernetes/pki/ca.crt', pem)
  const before = snapshot(plane.path('etc'))
  await trust('apply')
  expect(plane.read(BUNDLE)).toBe(certlet.read('pki/kubelet-ca.crt') + pem)

  rmSync(`${certlet.dir}/state/trust.json`)
  api.die()
  expect((await trust('remove')).error.code).toBe('client-would-reject')
  expect(await trust('remove --force')).toMatchObject({ exitCode: 1, errors: [{ code: 'api-not-asked' }] })
  expect(snapshot(plane.path('etc'))).toEqual(before)
  expect(readdirSync(plane.path('var/lib/kubelet/pki/certlet'))).not.toContain('api-server-flag')
})

test('an API server lags behind a changed bundle until it is restarted', async () => {
  const { trust, plane, certlet, api, box } = await controlPlanes()
  vi.stubEnv('HOME', box.home)
  const lag = () => inContext(certlet, api, findOutdatedClients)
  await trust('apply')
  const { pem } = opensslCertificate({ subject: '/CN=next', extensions: CA_EXTENSIONS })
  writeFileSync(`${certlet.dir}/pki/kubelet-ca.crt`, certlet.read('pki/kubelet-ca.crt') + pem)
  expect(await lag()).toEqual(['the API server of node-1 has not loaded the bundle'])
  expect(outcomes(await trust('apply'))).toEqual(['changed'])
  expect([await lag(), plane.read(BUNDLE)]).toEqual([[], certlet.read('pki/kubelet-ca.crt')])
})

test('a folder with no record of trust apply does not finish a CA rotation that the API server has missed', async () => {
  const { trust, certlet } = await controlPlanes()
  await trust('apply')
  rmSync(`${certlet.dir}/state/trust.json`)
  await certlet.ok('pki rotate')
  expect(await certlet.json('pki rotate --finish')).toMatchObject({ exitCode: 1, error: { code: 'clients-lag' } })
})

test('a checkout from before a CA rotation cannot apply its bundle', async () => {
  const { box, certlet, kubeconfig, plane } = await controlPlanes()
  const stale = cli({ env: { HOME: box.home } })
  cpSync(certlet.dir, stale.dir, { recursive: true })
  await certlet.ok('pki rotate')
  const { error } = await stale.json(`trust apply --force --kubeconfig ${kubeconfig}`)
  expect([error.message, plane.starts]).toEqual([expect.stringContaining('never had'), 1])
})

test("the cluster's CA is trusted only when asked for, until that is taken back", async () => {
  const { trust, plane, api, node, certlet, box } = await controlPlanes()
  vi.stubEnv('HOME', box.home)
  onTestFinished(() => void vi.unstubAllEnvs())
  const apply = (options) => inContext(certlet, api, (run) => applyTrust(run, options)).catch((error) => error)
  const { ca } = clusterPki()
  const maps = '/api/v1/namespaces/kube-system/configmaps'
  api.objects[`${maps}/kube-root-ca.crt`] = { metadata: { name: 'kube-root-ca.crt' }, data: { 'ca.crt': ca.pem } }
  const held = () => [plane.read(BUNDLE), api.objects[`${maps}/kubelet-ca`].data['kubelet-ca.crt']]
  const own = certlet.read('pki/kubelet-ca.crt')
  const extensions = [`subjectAltName=IP:${node.address}`]
  const { pem: cert, key } = opensslCertificate({ subject: '/CN=approved', issuer: ca, extensions })
  node.atStart(() => ({ cert, key }))
  await node.restart().then(plane.ageKubelet)
  expect((await apply()).hint).toContain('certlet trust apply --with-cluster-ca')

  expect(outcomes(await trust('apply --with-cluster-ca'))).toEqual(['changed'])
  expect([outcomes(await apply()), held()]).toEqual([['skipped'], [own + ca.pem, own + ca.pem]])
  const extended = opensslCertificate({ subject: '/CN=kubernetes', key: ca.key, days: 60, extensions: CA_EXTENSIONS })
  writeFileSync(join(node.root, BUNDLE), own + extended.pem)
  await apply()
  expect([held(), JSON.parse(certlet.read('state/trust.json')).clusterCa]).toEqual([
    [own + extended.pem, own + extended.pem],
    extended.pem,
  ])
  expect((await apply({ withClusterCa: false })).code).toBe('nodes-not-ready')
  node.atStart((onDisk) => onDisk)
  await node.restart().then(plane.ageKubelet)
  expect([outcomes(await apply({ withClusterCa: false })), held()]).toEqual([['changed'], [own, own]])
  expect(certlet.read('state/trust.json')).not.toContain('clusterCa')
})
