import { expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import {
  hasOwnServerTlsBootstrap,
  newNodesAskSigner,
  planKubeletConfig,
} from '../../../src/features/trust/objects/kubelet-config.js'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { startApiServer } from '../../support/api-server.js'

const MAPS = '/api/v1/namespaces/kube-system/configmaps'
const STOCK = `apiVersion: kubelet.config.k8s.io/v1beta1
clusterDNS:
- 10.96.0.10 # CoreDNS
containerRuntimeEndpoint: ""
cpuManagerReconcilePeriod: 0s
kind: KubeletConfiguration
memorySwap: {}
`

async function scene(kubelet, { name = 'kubelet-config', labels = {} } = {}) {
  const server = await startApiServer()
  const path = `${MAPS}/${name}`
  server.objects[path] = { metadata: { name, namespace: 'kube-system', labels }, data: { kubelet } }
  const api = { client: new KubeClient(await loadKubeconfig({ kubeconfig: server.kubeconfig() }), 60_000) }
  onTestFinished(() => api.client.close())
  const plan = (on) => planKubeletConfig(api, on)
  async function turn(on, count?) {
    for (const step of (await plan(on)).steps.slice(0, count)) await step.apply()
  }
  return { api, server, path, plan, turn, text: () => server.objects[path].data.kubelet }
}

test.each([
  ['kubelet-config', STOCK],
  ['kubelet-config', `${STOCK}serverTLSBootstrap: false\nstaticPodPath: /etc/kubernetes/manifests\n`],
  ['kubelet-config-1.24', STOCK],
])('%s makes new nodes ask the signer, and is put back exactly', async (name, before) => {
  const { api, server, path, plan, turn, text } = await scene(before, { name })
  await turn(true)
  expect(parse(text())).toEqual({ ...parse(before), serverTLSBootstrap: true })
  expect([(await plan(true)).steps, await hasOwnServerTlsBootstrap(api)]).toEqual([[], false])
  // As kubeadm upgrade does.
  delete server.objects[path].metadata.annotations
  await turn(false)
  expect([text(), Object.keys(server.objects)]).toEqual([before, [path]])
})

test('a run that was killed between its steps is finished, in either direction', async () => {
  const { server, path, turn, text } = await scene(STOCK)
  for (const on of [true, false]) {
    await turn(on, 1)
    await turn(on)
    expect(parse(text()).serverTLSBootstrap).toBe(on || undefined)
  }
  expect(Object.keys(server.objects)).toEqual([path])
})

test('a setting that an upgrade has dropped is noticed, and set again', async () => {
  const { api, server, path, turn } = await scene(STOCK)
  const seen = [await newNodesAskSigner(api.client)]
  await turn(true)
  server.objects[path].data.kubelet = STOCK
  seen.push(await newNodesAskSigner(api.client))
  await turn(true)
  expect([...seen, await newNodesAskSigner(api.client)]).toEqual([false, false, true])
})

test.each(['true', 'yes'])("the cluster's own serverTLSBootstrap: %s stays", async (value) => {
  const { api, plan } = await scene(`${STOCK}serverTLSBootstrap: ${value}\n`)
  expect([(await plan(true)).steps, (await plan(false)).steps]).toEqual([[], []])
  expect(await hasOwnServerTlsBootstrap(api)).toBe(true)
})

test.each([
  ['a byte-order mark and CRLF', `\uFEFF${STOCK.replaceAll('\n', '\r\n')}`],
  ['JSON', JSON.stringify(parse(STOCK))],
  ['a document marker and no last newline', `---\n${STOCK.trimEnd()}`],
])('a configuration with %s keeps its values', async (_, before) => {
  const { turn, text } = await scene(before)
  await turn(true)
  expect(parse(text())).toEqual({ ...parse(STOCK), serverTLSBootstrap: true })
})

test.each([
  [/no ConfigMap kube-system\/kubelet-config/, STOCK, { name: 'other' }],
  [/managed by Helm/, STOCK, { labels: { 'app.kubernetes.io/managed-by': 'Helm' } }],
  [/sets tlsCertFile/, `${STOCK}tlsCertFile: /srv/kubelet.crt\n`, {}],
])('what certlet cannot set is a notice: %s', async (notice, kubelet, options) => {
  const { plan } = await scene(kubelet, options)
  expect(await plan(true)).toEqual({ steps: [], notices: [expect.stringMatching(notice)] })
})

test.each(['', '- a list', `${STOCK}broken: [`, 'kind: ClusterConfiguration'])('%j is refused', async (kubelet) => {
  await expect((await scene(kubelet)).plan(true)).rejects.toMatchObject({ code: 'bad-kubelet-config' })
})
