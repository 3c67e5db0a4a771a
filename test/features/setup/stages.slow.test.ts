// setup on folders and clusters that are not stock.
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { nodeObject } from '../../support/api-server.js'
import { dial } from '../../support/ca-rotation.js'
import { initialised } from '../../support/cli.js'
import { BUNDLE } from '../../support/control-plane.js'
import { metricsServer, RESOLUTION, runMetricsServer } from '../../support/metrics-server.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { FLAG, OTHER_FILE } from '../../support/other-ca.js'
import { putLease } from '../../support/signed-nodes.js'
import { idsOf, SECRET, stockCluster } from './scene.js'

const windows = () => nodeObject('win-1', {}, { 'kubernetes.io/os': 'windows' })

const REFUSALS = {
  'a Windows Node': ['nodes-not-ready', ({ api }) => api.nodes.push(windows())],
  'a stopped kubelet': ['nodes-not-ready', ({ node }) => node.stop()],
  'a node without SSH': ['nodes-not-ready', ({ node }) => node.sshdDown()],
  'a second manifest': [
    'rival-manifest',
    ({ plane }) => plane.write('etc/kubernetes/manifests/a.bak', plane.manifest()),
  ],
  'a missing right': ['missing-rights', ({ api }) => Object.assign(api, { allows: () => false })],
  'a missing key': ['no-ca-key', ({ certlet }) => rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))],
  'an encrypted key': [
    'passphrase-needed',
    ({ certlet }) => certlet.ok('pki init --encrypt', { CERTLET_PASSPHRASE: 'p' }),
  ],
  "another folder's Secret": [
    'foreign-ca',
    ({ api }) =>
      Object.assign(api.objects, { [SECRET]: { metadata: { name: 'certlet-ca' }, data: { 'tls.crt': 'eA==' } } }),
  ],
  Vault: [
    'key-in-vault',
    ({ certlet }) => {
      const config = { ...JSON.parse(certlet.read('certlet.yaml')), settings: { vault: { mount: 'pki', role: 'k' } } }
      writeFileSync(join(certlet.dir, 'certlet.yaml'), JSON.stringify(config))
    },
  ],
  'a CA rotation': [
    'rotation-under-way',
    async ({ certlet }) => {
      await certlet.ok('certs rotate')
      await certlet.ok('pki rotate')
    },
  ],
}

test.each(Object.keys(REFUSALS))('%s is refused before any change', async (name) => {
  const [code, arrange] = REFUSALS[name]
  const scene = await stockCluster()
  await arrange(scene)
  const before = scene.state()
  const refused = await scene.setup('--yes')
  expect(refused.error?.code, refused.stderr).toBe(code)
  expect(scene.state()).toEqual(before)
})

test('a worker whose kubelet does not report is refused before any login', async () => {
  const { api, node, setup } = await stockCluster()
  const { metadata, status } = nodeObject('gone', { InternalIP: '127.0.0.2' })
  api.nodes.push({ metadata, status: { ...status, conditions: [{ type: 'Ready', status: 'Unknown' }] } })
  expect((await setup('--yes')).error.message).toContain('does not report on gone')
  expect(node.commands).toBe(0)
})

test('--skip-node takes a worker, and no control plane or unknown name', async () => {
  const { api, setup } = await stockCluster()
  api.nodes.push(windows())
  expect((await setup('--yes --skip-node *')).error.message).toContain('names the control plane node-1')
  expect((await setup('--yes --skip-node lin-*')).error.code).toBe('unknown-node')
  const done = await setup('--yes --skip-node win-*')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, expect.arrayContaining(['trust'])])
})

test('after certs rotate and trust apply, no API server restarts', async () => {
  const { certlet, kube, plane, setup } = await stockCluster()
  for (const line of ['node import --from-cluster', 'certs rotate', 'trust apply']) await certlet.ok(`${line} ${kube}`)
  const done = await setup('--yes')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, ['signer', 'kubelet-config', 'kubelets', 'renewer']])
  expect(plane.starts).toBe(2)
})

test('a run whose kubelet got no certificate stops before verification, and the next one finishes it', async () => {
  const { certlet, plane, setup, signer } = await stockCluster()
  signer.dir = undefined
  expect(await setup('--yes --timeout 3s')).toMatchObject({ exitCode: 1, error: { code: 'nodes-failed' } })
  expect(plane.starts).toBe(1)
  signer.dir = certlet.dir
  const done = await setup('--yes')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, ['kubelets', 'trust', 'renewer']])
})

test('an API server that verifies with another CA gets this one before the kubelet moves', async () => {
  const { node, plane, setup } = await stockCluster(`${FLAG}=/${OTHER_FILE}`)
  const ca = opensslCertificate({ subject: '/CN=corp', extensions: CA_EXTENSIONS })
  const extensions = ['subjectAltName=IP:127.0.0.1']
  const { pem, key } = opensslCertificate({ subject: '/CN=node-1', issuer: ca, extensions })
  writeFileSync(join(node.pkiDir, 'kubelet.crt'), pem)
  writeFileSync(join(node.pkiDir, 'kubelet.key'), key)
  await node.restart()
  plane.ageKubelet()
  plane.write(OTHER_FILE, ca.pem)
  const restartsSeen = []
  plane.answer = () => restartsSeen.push(node.restarts) && 'ok'
  const done = await setup('--yes')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, expect.arrayContaining(['trust-first'])])
  expect(restartsSeen).toEqual([0])
  expect(await dial(node, plane.read(BUNDLE))).toBe('ok')
})

test("a kubelet that the cluster's CA signs for moves, and that CA is trusted only meanwhile", async () => {
  const { api, certlet, node, plane, setup, signer } = await stockCluster()
  const clusterCa = await initialised()
  const data = { 'ca.crt': clusterCa.read('pki/kubelet-ca.crt') }
  api.objects['/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt'] = {
    metadata: { name: 'kube-root-ca.crt' },
    data,
  }
  const server = metricsServer({ args: [RESOLUTION] })
  runMetricsServer(api, { ...server, spec: { ...server.spec, replicas: 1 } })
  signer.dir = clusterCa.dir
  await node.setConfig('serverTLSBootstrap: true')
  plane.ageKubelet()

  // The other approver still wins.
  const lost = await setup('--yes --api-server-timeout 20s')
  expect([lost.error?.code, lost.stderr]).toEqual(['nodes-failed', expect.stringContaining('Stop any other approver')])
  expect(await dial(node, plane.read(BUNDLE))).toBe('ok')
  signer.dir = certlet.dir
  const done = await setup('--yes')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, ['kubelets', 'trust', 'renewer']])
  expect(plane.read(BUNDLE)).toBe(certlet.read('pki/kubelet-ca.crt'))
  expect(await dial(node, plane.read(BUNDLE))).toBe('ok')
})

test('a signer that runs already is kept, and gets no Secret', async () => {
  const { api, certlet, setup } = await stockCluster()
  putLease(api, certlet.read('pki/kubelet-ca.crt'))
  const done = await setup('--yes')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([0, expect.not.arrayContaining(['signer'])])
  expect(api.objects[SECRET]).toBeUndefined()
})

test('the plan says that an encrypted key goes into the Secret, and to no node', async () => {
  const { certlet, setup } = await stockCluster()
  await certlet.ok('pki init --encrypt', { CERTLET_PASSPHRASE: 'p' })
  const { notes } = await setup('--dry-run', { CERTLET_PASSPHRASE: 'p' })
  expect(notes.slice(2)).toEqual([expect.stringContaining('certlet-ca, without its passphrase')])
})
