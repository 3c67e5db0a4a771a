import { rmSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli, snapshot } from '../../support/cli.js'
import { metricsServer, runMetricsServer } from '../../support/metrics-server.js'
import { idsOf, KUBELET_CONFIG, stockApi, stockCluster } from './scene.js'

test('after an upgrade and with the key lost, it refuses before any change, and then leaves only stock', async () => {
  const { api, certlet, node, plane, setup, state } = await stockCluster()
  plane.write('etc/kubernetes/pki/sa.pub', "kubeadm's")
  const onNode = () => [snapshot(join(node.root, 'etc')), snapshot(join(node.root, 'var/lib/kubelet'))]
  const stock = { files: onNode(), objects: Object.keys(api.objects), map: api.objects[KUBELET_CONFIG].data }
  expect((await setup('--yes')).exitCode).toBe(0)
  await node.setConfig('serverTLSBootstrap: true')
  // The scene makes the kubelet look old, so its files must be older.
  plane.ageKubelet()
  for (const file of ['etc/default/kubelet', 'var/lib/kubelet/config.yaml']) utimesSync(plane.path(file), 1, 1)
  plane.write('etc/kubernetes/pki/certlet/previous/apiserver.pem', 'an earlier key')
  const key = certlet.read('pki/kubelet-ca.key')
  rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))

  plane.write('var/lib/kubelet/pki/certlet/cluster-renewal', '1 1\n')
  const before = state()
  const refused = await setup('--undo --yes')
  expect(refused).toMatchObject({ exitCode: 2, error: { code: 'nodes-not-ready' } })
  expect(refused.stderr).toContain('certlet cluster renew --if-needed')
  expect(state()).toEqual(before)
  rmSync(plane.path('var/lib/kubelet/pki/certlet/cluster-renewal'))

  const SERVER = '/apis/apps/v1/namespaces/kube-system/deployments/metrics-server'
  const server = metricsServer({
    labels: { 'app.kubernetes.io/managed-by': 'Helm' },
    args: ['--kubelet-certificate-authority=/ca/kubelet-ca.crt'],
    volumeMounts: [{ name: 'ca', mountPath: '/ca' }],
  })
  server.spec.template.spec.volumes = [{ name: 'ca', configMap: { name: 'kubelet-ca' } }]
  runMetricsServer(api, server)
  expect(await setup('--undo --yes')).toMatchObject({ exitCode: 2, error: { code: 'client-would-reject' } })
  delete api.objects[SERVER]

  const restarts = node.restarts
  const done = await setup('--undo --yes')
  expect(done.error, done.stderr).toBeUndefined()
  expect([done.exitCode, idsOf(done)]).toEqual([
    0,
    ['ca-key', 'renewer', 'trust', 'kubelet-config', 'kubelets', 'signer', 'records'],
  ])
  expect(node.restarts - restarts).toBe(1)
  expect(onNode()).toEqual(stock.files)
  expect([Object.keys(api.objects), api.objects[KUBELET_CONFIG].data]).toEqual([stock.objects, stock.map])
  expect(certlet.read('pki/kubelet-ca.key')).toBe(key)
  expect(await setup('--undo')).toMatchObject({ exitCode: 0, steps: [] })
})

test("with no folder and no CA, it removes what is left in the shell's cluster, and makes no folder", async () => {
  const api = await stockApi()
  const inventory = '/api/v1/namespaces/kube-system/configmaps/certlet-nodes'
  api.objects[inventory] = { metadata: { name: 'certlet-nodes', namespace: 'kube-system' }, data: {} }
  const certlet = cli({ env: { KUBECONFIG: api.kubeconfig() } })
  const done = await certlet.json('setup --undo --yes')
  expect(done.error, done.stderr).toBeUndefined()
  expect([idsOf(done), api.objects[inventory], snapshot(certlet.dir)]).toEqual([['signer'], undefined, {}])
  expect(done.warnings).toEqual([expect.stringContaining('no node was read')])
})
