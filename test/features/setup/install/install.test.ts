import { expect, onTestFinished, test } from 'vitest'
import { makeManifests } from '../../../../src/features/manifests/manifests.js'
import {
  planRenewer,
  planSigner,
  planSignerNamespace,
  readInstalled,
} from '../../../../src/features/setup/install/install.js'
import { pathOf } from '../../../../src/features/setup/install/kinds.js'
import { DEFAULT_IMAGE } from '../../../../src/features/setup/install/names.js'
import { findOtherSigner } from '../../../../src/features/setup/install/other-signer.js'
import { findProblem } from '../../../../src/features/setup/install/readiness.js'
import { planRenewerRemoval, planSignerRemoval } from '../../../../src/features/setup/install/uninstall.js'
import { chooseImage } from '../../../../src/features/setup/signer-step.js'
import { KubeClient } from '../../../../src/lib/kube/client.js'
import { CSRS } from '../../../../src/lib/kube/csr.js'
import { loadKubeconfig } from '../../../../src/lib/kube/kubeconfig.js'
import { startApiServer } from '../../../support/api-server.js'
import { readyControlPlane, runWorkloads } from '../../../support/workloads.js'

const OWN = '/api/v1/namespaces/certlet-system'
const SIGNER = '/apis/apps/v1/namespaces/certlet-system/deployments/certlet-signer'
const OPTIONS = { allowCidrs: ['192.0.2.0/24'] }

async function start() {
  const api = await startApiServer({ nodes: [readyControlPlane('cp-1')] })
  api.intercept = (request) => runWorkloads(api, request, api.failure)
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 10_000)
  onTestFinished(() => client.close())
  /** Plans, checks that planning wrote nothing, and applies. */
  const run = async (planner, options = {}) => {
    const before = JSON.stringify(api.objects)
    const { steps, notices } = await planner(client, { ...OPTIONS, ...options })
    expect(JSON.stringify(api.objects) === before).toBe(true)
    for (const { apply } of steps) await apply()
    return [...steps.map(({ title }) => title), ...notices]
  }
  const add = (...objects) =>
    Object.assign(api.objects, Object.fromEntries(objects.map((each) => [pathOf(each), each])))
  return { api, client, run, add }
}

const manifests = (flags) => makeManifests({ overlay: 'default', service: 'signer', ...flags }).objects
const csr = (name, reason) => ({
  metadata: { name },
  spec: { signerName: 'kubernetes.io/kubelet-serving' },
  status: { conditions: [{ type: 'Approved', reason }] },
})

test('an installation is repaired, upgraded and removed, and a second run changes nothing', async () => {
  const { api, client, run } = await start()
  const all = async (...planners) => {
    const titles = []
    for (const planner of planners) titles.push(...(await run(planner)))
    return titles
  }
  await all(planSignerNamespace, planSigner, planRenewer)
  expect(await readInstalled(client)).toEqual({ ...OPTIONS, image: DEFAULT_IMAGE, dnsSuffixes: [] })
  for (const { spec } of api.list('/apis/apps/v1/deployments')) {
    expect(JSON.stringify(spec.template.spec.affinity)).toMatch(/required.*node-role.kubernetes.io\/control-plane/)
    expect(spec.template.spec.volumes.map(Object.keys)).toEqual([['name', 'projected']])
  }
  api.objects[SIGNER].spec.template.spec.dnsPolicy = 'ClusterFirst'
  expect(await all(planSignerNamespace, planSigner, planRenewer)).toEqual([])

  const [part] = api.list(`${OWN}/configmaps`)
  part.binaryData = {}
  expect(await run(planSigner, { image: 'mirror.example.com/node:24' })).toEqual([
    expect.stringContaining("store certlet's bundle"),
    'update the Deployment certlet-system/certlet-signer',
    'wait until the signer is ready',
    `delete the ConfigMap certlet-system/${part.metadata.name}`,
  ])

  // The signer's Deployment alone names the mirror, and has no say in what the renewer runs on.
  const nextImage = () => chooseImage({ folder: { settings: {} } }, client, undefined)
  expect(await nextImage()).toBe(DEFAULT_IMAGE)
  await run(planRenewer, { image: 'mirror.example.com/node:24' })
  expect(await nextImage()).toBe('mirror.example.com/node:24')

  const event = (name) => ({ metadata: { name }, source: { component: name } })
  const others = {
    [`${CSRS}/theirs`]: csr('theirs', 'KubectlApprove'),
    '/api/v1/namespaces/default/events/kubelet': event('kubelet'),
  }
  Object.assign(api.objects, others, {
    [`${CSRS}/ours`]: csr('ours', 'CertletApproved'),
    '/api/v1/namespaces/default/events/certlet-signer': event('certlet-signer'),
  })
  await all(planRenewerRemoval, planSignerRemoval)
  expect(Object.keys(api.objects)).toEqual(Object.keys(others))
  expect(await all(planRenewerRemoval, planSignerRemoval)).toEqual([])
})

test('a pull failure is named, and the earlier bundle stays for the pods that still run', async () => {
  const { api, run } = await start()
  const labels = { 'app.kubernetes.io/managed-by': 'certlet-setup', 'app.kubernetes.io/component': 'signer' }
  api.objects[`${OWN}/configmaps/earlier`] = { metadata: { name: 'earlier', labels } }
  api.failure = { state: { waiting: { reason: 'ImagePullBackOff', message: 'no such host' } } }
  await expect(run(planSigner)).rejects.toMatchObject({
    message: 'the signer does not start: cp-1 cannot pull its image: no such host',
    hint: expect.stringContaining('--image'),
  })
  expect(api.objects).toHaveProperty([`${OWN}/configmaps/earlier`])
})

test("an admission policy's refusal is named, unless it was of an earlier version", async () => {
  const { api, client, run } = await start()
  await run(planSigner)
  const deployment = Object.assign(api.objects[SIGNER], { status: {} })
  const status = { conditions: [{ type: 'ReplicaFailure', status: 'True', message: 'registry not allowed' }] }
  const set = { metadata: { name: 'set', labels: deployment.metadata.labels }, spec: {}, status }
  api.objects['/apis/apps/v1/namespaces/certlet-system/replicasets/set'] = set
  expect(await findProblem(client, 'signer', deployment)).toEqual({ cause: 'its pods have not started' })
  set.spec = deployment.spec
  expect(await findProblem(client, 'signer', deployment)).toEqual({
    code: 'pod-refused',
    cause: 'its pods are refused: registry not allowed',
  })
})

test("a namespace stays if it holds somebody else's object, or if somebody else made it", async () => {
  const { api, run } = await start()
  await run(planSignerNamespace)
  api.objects[`${OWN}/secrets/registry`] = { metadata: { name: 'registry' } }
  expect(await run(planSignerRemoval)).toEqual([
    'the Namespace certlet-system stays, because it holds secrets/registry',
  ])
  api.objects = { [OWN]: { metadata: { name: 'certlet-system' } } }
  expect([await run(planSignerNamespace), await run(planSignerRemoval)]).toEqual([[], []])
})

const liveLease = {
  apiVersion: 'coordination.k8s.io/v1',
  kind: 'Lease',
  metadata: { name: 'certlet-signer', namespace: 'kube-system' },
  spec: { holderIdentity: 'bastion', renewTime: '2999-01-01T00:00:00Z', leaseDurationSeconds: 15 },
}

test.each([
  ['from certlet manifests', () => manifests({})],
  ['in another namespace', () => manifests({ namespace: 'platform' })],
  ['in another cluster', () => manifests({ overlay: 'isolated', 'tenant-rbac': true })],
  ['on a machine', () => [liveLease]],
])('a signer %s is neither replaced, doubled nor removed', async (_, objects) => {
  const { run, add } = await start()
  add(...objects())
  expect(await run(planSignerNamespace)).toEqual([])
  expect(await run(planSigner)).toEqual([expect.stringContaining('A signer is deployed already')])
  expect(await run(planSignerRemoval)).toEqual([expect.stringContaining('stays as it is')])
})

test("a tenant's signer that runs here serves another cluster", async () => {
  const { client, add } = await start()
  add(...manifests({ overlay: 'isolated', namespace: 'tenant-a' }))
  add({ ...liveLease, metadata: { name: 'certlet-signer', namespace: 'tenant-a' } })
  expect(await findOtherSigner(client)).toBeUndefined()
})

const RENEWER = '/apis/apps/v1/namespaces/certlet-renewer/deployments/certlet-renewer'
const newer = { metadata: { name: 'certlet-renewer', annotations: { 'certlet.io/version': '10.0.0' } } }
const namespace = { kind: 'Namespace', metadata: { name: 'certlet-renewer' } }

test("after an API server's restart, a control plane that is not Ready yet is waited for", async () => {
  const { api, client } = await start()
  for (const node of api.nodes) node.status.conditions = [{ type: 'Ready', status: 'Unknown' }]
  await expect(planRenewer(client, {})).rejects.toMatchObject({ code: 'no-control-plane' })
  const { steps } = await planRenewer(client, { awaitsControlPlane: true })
  expect(steps.map(({ title }) => title)).toContain('wait until the renewer is ready')
})

test.each([
  [{ nodes: [] }, 'no Node has the label'],
  [{ nodes: [readyControlPlane('cp-1', { unschedulable: true })] }, 'cordoned'],
  [{ allows: ({ verb, resource }) => verb !== 'create' || !resource.startsWith('d') }, 'may not: create deployments'],
  [{ objects: { [RENEWER]: newer } }, 'newer than this one'],
  [{ objects: { '/api/v1/namespaces/certlet-renewer': namespace } }, 'is not managed by certlet setup'],
])('planning refuses %#', async (fields, message) => {
  const { api, client } = await start()
  Object.assign(api, fields)
  await expect(planRenewer(client, {})).rejects.toMatchObject({
    exitCode: 2,
    message: expect.stringContaining(message),
  })
})
