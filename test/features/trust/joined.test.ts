import { expect, onTestFinished, test, vi } from 'vitest'
import { openContext } from '../../../src/core/context/context.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { completeNewControlPlanes, findNewControlPlanes } from '../../../src/features/trust/api-server/joined.js'
import { unrecordedControlPlanes } from '../../../src/features/trust/guards/kubelet-readiness.js'
import { controlPlanesOf } from '../../../src/features/trust/verifiers/control-planes.js'
import { clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { BUNDLE, manifestText, runApiServer } from '../../support/control-plane.js'
import { CONTROL_PLANE, FLAG } from '../../support/other-ca.js'
import { startSandbox } from '../../support/sandbox.js'

const SYSTEM = '/api/v1/namespaces/kube-system'
const PUBLISHED = `${SYSTEM}/configmaps/kubelet-ca`
const VERIFY = `${FLAG}=/${BUNDLE}`
const RESTARTED = { 'certlet/kubelet-ca-sha256': 'abc' }
const ready = () => ({ conditions: [{ type: 'Ready', status: 'True' }] })

/** `pods` has, for each control plane, its mirror pod's flags and annotations, or nothing. */
async function scene(pods: Record<string, { flags: string[]; annotations?: object } | undefined>) {
  const nodes = Object.keys(pods).map((name) => ({ ...nodeObject(name, {}, CONTROL_PLANE), status: ready() }))
  const api = await startApiServer({ nodes: [...nodes, nodeObject('worker')] })
  const data = { 'kubelet-ca.crt': clusterPki().ca.pem }
  api.objects[PUBLISHED] = { metadata: { name: 'kubelet-ca', namespace: 'kube-system' }, data }
  for (const [nodeName, pod] of Object.entries(pods).filter(([, pod]) => pod)) {
    const name = `kube-apiserver-${nodeName}`
    const metadata = { name, labels: { component: 'kube-apiserver' }, annotations: pod.annotations }
    const containers = [{ name: 'kube-apiserver', command: ['kube-apiserver', ...pod.flags] }]
    api.objects[`${SYSTEM}/pods/${name}`] = { metadata, spec: { nodeName, containers }, status: ready() }
  }
  const options = {
    folder: ClusterFolder.none(),
    timeoutMs: 60_000,
    kube: { kubeconfig: api.kubeconfig(), timeoutMs: 60_000 },
    askCluster: true,
    interrupt: new AbortController().signal,
    progress: { begin() {}, step() {}, finish() {}, warn() {} },
  }
  return { api, during: (work) => openContext(options, work) }
}

test('the API alone shows which API servers may lack the bundle', async () => {
  const { api, during } = await scene({
    restarted: { flags: [VERIFY], annotations: RESTARTED },
    unverifying: { flags: [] },
    joined: { flags: [VERIFY] },
    joining: undefined,
  })
  const find = () => during(({ cluster }) => findNewControlPlanes(cluster.api.client))
  expect((await find()).map(({ node }) => node.name)).toEqual(['joined', 'joining'])
  delete api.objects[PUBLISHED]
  expect(await find()).toEqual([])
})

test('an empty bundle is filled with no folder, once, and only while another API server is ready', async () => {
  const box = await startSandbox(1)
  onTestFinished(() => box.close())
  vi.stubEnv('HOME', box.home)
  onTestFinished(() => void vi.unstubAllEnvs())
  const [node] = box.nodes
  const { name, kubeletPort } = node
  const plane = runApiServer(node, manifestText(VERIFY))
  plane.write(BUNDLE, '')
  const { api, during } = await scene({ first: { flags: [VERIFY], annotations: RESTARTED }, [name]: undefined })
  const spec = { name, target: name, via: 'ssh', role: 'control-plane', extraSans: [], kubeletPort }
  const complete = async () => (await during((context) => completeNewControlPlanes(context, [spec])))[0]

  api.nodes[0].status.conditions[0].status = 'Unknown'
  expect(await complete()).toMatchObject({ outcome: 'failed', error: { code: 'only-api-server' } })
  expect([plane.starts, plane.read(BUNDLE)]).toEqual([1, ''])

  api.nodes[0].status = ready()
  expect([await complete(), await complete()]).toEqual([
    { name, outcome: 'changed' },
    { name, outcome: 'skipped' },
  ])
  expect([plane.starts, plane.read(BUNDLE)]).toEqual([2, clusterPki().ca.pem])
})

test.each([
  ['pods', { via: 'pod' }, [{ name: 'later', target: 'later', via: 'pod' }]],
  ['the signer', { via: 'ssh', user: 'ops', managedBy: 'signer' }, [{ target: '192.0.2.2', via: 'ssh', user: 'ops' }]],
  ['neither', { via: 'ssh' }, []],
])('a control plane that joined later is reached with the login of a folder that uses %s', (_, login, later) => {
  const first = { name: 'first', role: 'control-plane', ...login }
  const nodes = new Map([
    ['first', { name: 'first', controlPlane: true }],
    ['later', { name: 'later', controlPlane: true, internalIp: '192.0.2.2' }],
    ['worker', { name: 'worker', controlPlane: false }],
  ])
  const context = { folder: { nodes: [first] }, cluster: { api: { nodes }, node: (name) => nodes.get(name) } }
  expect(controlPlanesOf(context)).toMatchObject([first, ...later])
  expect(unrecordedControlPlanes(context)).toEqual(later.length > 0 ? [] : ['later'])
})
