import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { startApiServer } from '../../support/api-server.js'
import { initialised } from '../../support/cli.js'
import { clientTrust } from '../../support/client-trust.js'
import { cluster } from '../../support/cluster.js'
import { BUNDLE, manifestText, runApiServer } from '../../support/control-plane.js'
import { FLAG } from '../../support/other-ca.js'

const KUBEADM = '/api/v1/namespaces/kube-system/configmaps/kubeadm-config'
const HEAD = 'apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n'

test.each([
  ['in its certificates folder', `/${BUNDLE}`, ''],
  [
    'in a volume that creates no file',
    '/srv/kubelet-ca.crt',
    '  extraVolumes:\n  - {name: certlet-kubelet-ca, hostPath: /srv/kubelet-ca.crt, mountPath: /srv/kubelet-ca.crt, pathType: File}\n',
  ],
])(
  'a ClusterConfiguration that names a bundle %s is made to create it, and is put back',
  async (_, flagPath, volumes) => {
    const certlet = await initialised()
    const api = await startApiServer()
    const annotations = { 'certlet/before': JSON.stringify({ version: 1, set: flagPath }) }
    const args = `apiServer:\n  extraArgs:\n  - name: ${FLAG.slice(2)}\n    value: ${flagPath}\n`
    const metadata = { name: 'kubeadm-config', namespace: 'kube-system', annotations }
    api.objects[KUBEADM] = { metadata, data: { ClusterConfiguration: HEAD + args + volumes } }
    const trust = clientTrust(certlet.dir, api.kubeconfig(), {
      bundlePem: certlet.read('pki/kubelet-ca.crt'),
      flagPath,
    })
    const apiServer = () => parse(api.objects[KUBEADM].data.ClusterConfiguration).apiServer
    await trust.apply()
    expect(apiServer().extraVolumes).toMatchObject([
      { hostPath: flagPath, mountPath: flagPath, pathType: 'FileOrCreate' },
    ])
    expect((await trust.plan()).steps).toEqual([])
    await trust.remove()
    expect(apiServer()).toEqual({})
  },
)

test('an API server that started on an empty bundle is restarted with the bundle, once', async () => {
  const { node, certlet, join } = await cluster()
  const plane = runApiServer(node, manifestText(`${FLAG}=/${BUNDLE}`))
  plane.write(BUNDLE, '')
  const loaded = []
  plane.answer = () => loaded.push(plane.read(BUNDLE)) && 'ok'
  const aging = setInterval(() => node.restarts > 0 && node.served().then((up) => up && plane.ageKubelet()), 50)
  await join(node, '--role control-plane').finally(() => clearInterval(aging))
  await certlet.ok('certs rotate --if-needed')
  expect(loaded).toEqual([certlet.read('pki/kubelet-ca.crt')])
})
