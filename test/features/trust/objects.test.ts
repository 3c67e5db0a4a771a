import { beforeAll, describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { findMetricsServer } from '../../../src/features/trust/metrics-server/find.js'
import { kubeadmFlag } from '../../../src/features/trust/objects/kubeadm-config.js'
import { whyMetricsServerIsOutdated } from '../../../src/features/trust/outdated-clients.js'
import { failure, startApiServer } from '../../support/api-server.js'
import { cli } from '../../support/cli.js'
import { clientTrust } from '../../support/client-trust.js'
import { INSECURE, metricsServer, RESOLUTION, serverIn } from '../../support/metrics-server.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const FLAG = 'kubelet-certificate-authority'
const FLAG_PATH = '/etc/kubernetes/pki/kubelet-ca.crt'
const CA_ARG = `--${FLAG}=/etc/certlet/kubelet-ca.crt`
const METRICS = '/apis/metrics.k8s.io/v1beta1/nodes'
const mapPath = (name, namespace = 'kube-system') => `/api/v1/namespaces/${namespace}/configmaps/${name}`
const KUBEADM = mapPath('kubeadm-config')
const [bundlePem, otherCa] = ['/CN=one', '/CN=two'].map(
  (subject) => opensslCertificate({ subject, extensions: CA_EXTENSIONS }).pem,
)
const certlet = cli()
beforeAll(() => certlet.ok('pki init'))

const node = (name, status = 'True', labels = {}) => ({
  metadata: { name, labels },
  status: { conditions: [{ type: 'Ready', status }] },
})
const configuration = (version, rest) => `apiVersion: kubeadm.k8s.io/${version}\nkind: ClusterConfiguration\n${rest}`

/** A cluster whose metrics-server rolls out at once, and has a later sample of each node of `scraped` at each look. */
async function scene({ server = metricsServer(), kubeadm = configuration('v1beta4', 'apiServer: {}\n') } = {}) {
  const api = await startApiServer({ nodes: [node('a'), node('b'), node('down', 'Unknown')] })
  const path = `/apis/apps/v1/namespaces/${server?.metadata.namespace}/deployments/metrics-server`
  if (server) api.objects[path] = { ...server, status: { replicas: 1, updatedReplicas: 1, availableReplicas: 1 } }
  if (kubeadm)
    api.objects[KUBEADM] = {
      metadata: { name: 'kubeadm-config', namespace: 'kube-system' },
      data: { ClusterConfiguration: kubeadm },
    }
  const state = { scraped: ['a', 'b'], before: (_request) => undefined }
  let clock = 0
  const sample = ({ metadata }) => ({
    metadata,
    timestamp: new Date(state.scraped.includes(metadata.name) ? ++clock * 1000 : 1),
  })
  api.intercept = (request) =>
    state.before(request) ?? (request.path === METRICS ? { body: { items: api.nodes.map(sample) } } : undefined)
  const objects = () =>
    JSON.parse(JSON.stringify(api.objects, (key, value) => (key === 'resourceVersion' ? undefined : value)))
  const trust = clientTrust(certlet.dir, api.kubeconfig(), { bundlePem, flagPath: FLAG_PATH })
  return Object.assign(state, trust, {
    api,
    path,
    objects,
    deployment: () => objects()[path],
    kubeadm: () => parse(api.objects[KUBEADM].data.ClusterConfiguration),
    lag: (pem) => trust.during((_, view) => whyMetricsServerIsOutdated(view.client, pem)),
    found: () => trust.during((_, view) => findMetricsServer(view.client)),
  })
}

test('a plan only reads, a second one is empty, and removing leaves every object as it was', async () => {
  const it = await scene({ server: metricsServer({ namespace: 'monitoring' }) })
  const original = it.objects()
  const { steps, notices } = await it.plan()
  expect([steps.length, notices]).toEqual([5, []])
  expect(steps[4].diff).toMatch(new RegExp(`^- +- ${INSECURE}\n\\+ +- ${CA_ARG}$`, 'm'))
  expect(new Set(it.api.requests.map(({ method }) => method))).toEqual(new Set(['GET']))

  await it.apply()
  for (const namespace of ['kube-system', 'monitoring'])
    expect(it.api.objects[mapPath('kubelet-ca', namespace)].data).toEqual({ 'kubelet-ca.crt': bundlePem })
  expect(await it.plan()).toEqual({ steps: [], notices: [] })

  await it.apply({ bundlePem: otherCa + bundlePem })
  await it.remove()
  expect(it.objects()).toEqual(original)
  expect(await it.remove()).toEqual({ steps: [], notices: [] })
})

test('a bundle that was there before comes back, and one that a tool owns is left', async () => {
  const it = await scene()
  const map = {
    metadata: { name: 'kubelet-ca', namespace: 'kube-system' },
    data: { 'kubelet-ca.crt': otherCa, note: 'x' },
  }
  it.api.objects[mapPath('kubelet-ca')] = map
  const original = it.objects()
  await it.apply()
  await it.remove()
  expect(it.objects()).toEqual(original)

  it.api.objects[mapPath('kubelet-ca')].metadata.labels = { 'kustomize.toolkit.fluxcd.io/name': 'infra' }
  const { notices } = await it.apply()
  expect(notices).toEqual([expect.stringContaining(bundlePem.trim()), expect.stringContaining('not changed until')])
  expect(it.deployment()).toEqual(original[it.path])
})

test("another writer's change between a read and a write is kept", async () => {
  const it = await scene()
  let overtakes = 2
  it.before = ({ method, path }) => {
    if (method !== 'PUT' || path !== it.path || overtakes-- <= 0) return
    it.api.objects[path].metadata.resourceVersion = `other-${overtakes}`
    serverIn(it.api.objects[path]).args.unshift(`--v=${overtakes}`)
  }
  await it.apply()
  expect(serverIn(it.deployment()).args).toEqual(['--v=0', '--v=1', '--cert-dir=/tmp', CA_ARG, RESOLUTION])

  it.before = ({ method }) => (method === 'PUT' ? failure(409) : undefined)
  await expect(it.remove()).rejects.toThrow(/cannot update deployments\/metrics-server/)
})

test.each([
  ['{"version":2}', 'newer-format'],
  ['{"version":1}', 'bad-cluster-record'],
  ['{', 'bad-cluster-record'],
])('the annotation %s is refused before anything changes', async (text, code) => {
  const it = await scene({ server: metricsServer({ annotations: { 'certlet/before': text } }) })
  const original = it.objects()
  await expect(it.apply()).rejects.toMatchObject({ code })
  await expect(it.remove()).rejects.toMatchObject({ code })
  expect(it.objects()).toEqual(original)
})

describe('metrics-server', () => {
  test.each([
    [true, { args: [`${INSECURE}=true`, RESOLUTION] }],
    [true, { args: ['--kubelet_insecure_tls=1', RESOLUTION, INSECURE, 'true'] }],
    [true, { command: ['/metrics-server', INSECURE, RESOLUTION], args: undefined }],
    [true, { command: ['/metrics-server', RESOLUTION, `${INSECURE}=false`], args: [INSECURE] }],
    [false, { args: [INSECURE, RESOLUTION, `${INSECURE}=false`] }],
    [false, { args: [`--${FLAG}`, '/other/ca.crt', RESOLUTION] }],
    [false, { command: ['/metrics-server', RESOLUTION], args: undefined, volumeMounts: undefined }],
  ])('that is insecure: %s, with %j, gets the CA flag alone and goes back', async (insecure, container) => {
    const it = await scene({ server: metricsServer(container) })
    const original = it.deployment()
    expect(await it.found()).toMatchObject({ insecure, manager: undefined })
    await it.apply()
    const { command = [], args = [] } = serverIn(it.deployment())
    expect([...command.slice(1), ...args].sort()).toEqual([CA_ARG, RESOLUTION])
    await it.remove()
    expect(it.deployment()).toEqual(original)
  })

  test('is found behind its APIService, whatever its labels', async () => {
    const server = metricsServer({ namespace: 'm' })
    server.metadata.labels = {}
    const it = await scene({ server })
    expect(await it.found()).toBeUndefined()
    Object.assign(it.api.objects, {
      '/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io': {
        metadata: { name: 'api' },
        spec: { service: { namespace: 'm', name: 's' } },
      },
      '/api/v1/namespaces/m/services/s': {
        metadata: { name: 's' },
        spec: { selector: server.spec.selector.matchLabels },
      },
    })
    expect(await it.found()).toMatchObject({ namespace: 'm', name: 'metrics-server' })
  })

  test.each([
    ['Helm', 'extraVolumeMounts', { labels: { 'app.kubernetes.io/managed-by': 'Helm' } }],
    ['Argo CD', 'kind: Deployment', { annotations: { 'argocd.argoproj.io/tracking-id': 'x' } }],
    ['Flux', 'podAnnotations', { labels: { 'helm.toolkit.fluxcd.io/name': 'x', 'helm.sh/chart': 'x' } }],
    ['the addon manager', 'kind: Deployment', { labels: { 'addonmanager.kubernetes.io/mode': 'Reconcile' } }],
    ['a shell script', 'volumeMounts', { command: ['sh', '-c'], args: [`exec /metrics-server ${INSECURE}`] }],
    ['plain HTTP', 'volumeMounts', { args: ['--deprecated-kubelet-completely-insecure'] }],
  ])('is left alone because of %s, with advice', async (reason, advice, options) => {
    const it = await scene({ server: metricsServer(options) })
    const original = it.deployment()
    const { notices } = await it.apply()
    for (const text of [reason, advice, CA_ARG]) expect(notices).toEqual([expect.stringContaining(text)])
    expect(it.deployment()).toEqual(original)
    expect(await it.found()).toMatchObject({ insecure: true })
  })

  test('keeps its ConfigMap if a tool has taken it over since', async () => {
    const it = await scene()
    await it.apply()
    it.api.objects[it.path].metadata.labels['argocd.argoproj.io/instance'] = 'x'
    expect(await it.plan()).toEqual({ steps: [], notices: [] })
    expect((await it.remove()).notices).toEqual([expect.stringContaining('still mounts')])
    expect(it.api.objects[mapPath('kubelet-ca')]).toBeDefined()
  })

  test('is put back if a Ready node has only old metrics, first to insecure and later to the earlier bundle', async () => {
    const it = await scene()
    for (const pem of [bundlePem, otherCa]) {
      const earlier = it.deployment()
      it.scraped = ['a']
      const error = await it.apply({ bundlePem: pem, timeoutMs: 300 }).catch((error) => error)
      expect(error).toMatchObject({ code: 'metrics-server-failed', message: expect.stringMatching(/from (a, )?b; /) })
      expect(it.deployment()).toEqual(earlier)
      it.scraped = ['a', 'b']
      await it.apply({ bundlePem: pem })
    }
  })

  test('is put back if its pods never come, or at Ctrl-C', async () => {
    const it = await scene()
    it.api.objects[it.path].status.updatedReplicas = 0
    const original = it.deployment()
    await expect(it.apply({ timeoutMs: 0 })).rejects.toThrow(/did not become ready; its Deployment was put back/)
    await expect(it.apply({ interrupt: AbortSignal.abort() })).rejects.toThrow(/interrupted/)
    expect(it.deployment()).toEqual(original)
  })

  test('is waited for through an outage of its API, and only on the nodes that it selects', async () => {
    const it = await scene({ server: metricsServer({ args: [INSECURE, RESOLUTION, '-l', 'pool=x'] }) })
    it.api.nodes[0].metadata.labels.pool = 'x'
    it.scraped = ['a']
    let outage = 3
    it.before = ({ path }) => (path === METRICS && outage-- > 0 ? failure(503) : undefined)
    await it.apply()
    expect(outage).toBeLessThan(-1)
  })

  test('that a run left unproven is proven or put back by the next', async () => {
    const it = await scene()
    const original = it.deployment()
    let writes = 0
    it.before = ({ method, path }) =>
      method === 'PUT' && path === it.path && ++writes === 2 ? failure(500) : undefined
    it.scraped = []
    await expect(it.apply({ timeoutMs: 0 })).rejects.toMatchObject({ code: 'metrics-server-not-restored' })
    await expect(it.apply({ timeoutMs: 0 })).rejects.toMatchObject({ code: 'metrics-server-failed' })
    expect(it.deployment()).toEqual(original)
  })

  test('lags until it has restarted with the same set of CAs', async () => {
    const it = await scene()
    const both = bundlePem + otherCa
    expect(await it.lag(both)).toBeUndefined()
    await it.apply()
    expect(await it.lag(both)).toMatch(/holds another/)
    it.api.objects[mapPath('kubelet-ca')].data['kubelet-ca.crt'] = both
    expect(await it.lag(both)).toMatch(/lack the annotation/)

    await it.apply({ bundlePem: both })
    const rolled = it.deployment()
    await it.apply({ bundlePem: otherCa + bundlePem })
    expect([it.deployment(), await it.lag(both)]).toEqual([rolled, undefined])
    it.api.objects[it.path].status.replicas = 2
    expect(await it.lag(both)).toMatch(/not finished/)
  })
})

describe("kubeadm's ClusterConfiguration", () => {
  const entry = { name: FLAG, value: FLAG_PATH }
  const extraVolumes = [
    { name: 'certlet-kubelet-ca', hostPath: FLAG_PATH, mountPath: FLAG_PATH, pathType: 'FileOrCreate', readOnly: true },
  ]
  test.each([
    ['v1beta3', 'apiServer: {}\n', { [FLAG]: FLAG_PATH }],
    [
      'v1beta3',
      'apiServer:\n  extraArgs:\n    # why\n    profiling: "false"\n',
      { profiling: 'false', [FLAG]: FLAG_PATH },
    ],
    ['v1beta3', `apiServer:\n  extraArgs:\n    ${FLAG}: /old.crt\n`, { [FLAG]: FLAG_PATH }],
    ['v1beta4', 'apiServer:\n  extraArgs:\n  - name: v\n    value: "2"\n', [{ name: 'v', value: '2' }, entry]],
    ['v1beta4', `apiServer:\n  extraArgs:\n  - name: ${FLAG}\n    value: /old.crt\n`, [entry]],
  ])('of %s with %j gets the flag, and its text back', async (version, rest, extraArgs) => {
    const it = await scene({ server: null, kubeadm: configuration(version, rest) })
    const original = it.objects()
    await it.apply()
    expect(it.kubeadm().apiServer).toEqual({ extraArgs, extraVolumes })
    expect(await it.during((_, view) => kubeadmFlag(view.client))).toMatchObject({ value: FLAG_PATH })
    await it.remove()
    expect(it.objects()).toEqual(original)
  })

  test.each(['', 'apiServer:\n', 'apiServer: {extraArgs: null}\n'])(
    'with %j gets a volume for a path that kubeadm does not mount',
    async (rest) => {
      const it = await scene({ server: null, kubeadm: configuration('v1beta4', rest) })
      const flagPath = '/etc/kubernetes/pki-extra/ca.crt'
      await it.apply({ flagPath })
      expect(it.kubeadm().apiServer.extraVolumes).toMatchObject([{ hostPath: flagPath, mountPath: flagPath }])
      await it.apply()
      expect(it.kubeadm().apiServer).toEqual({ extraArgs: [entry], extraVolumes })
      await it.apply({ flagPath })
      await it.remove()
      expect(it.kubeadm().apiServer).toEqual({})
    },
  )

  test.each([
    ['there is no ConfigMap', null],
    ['kube_kubeadm_apiserver_extra_args', configuration('v1beta4', 'certificatesDir: /etc/kubernetes/ssl\n')],
    ['by hand', configuration('v1', '')],
    ['by hand', configuration('v1beta4', 'apiServer: {extraArgs: {v: "2"}}\n')],
    ['by hand', 'a: [\n'],
  ])('is left with a notice that says "%s"', async (notice, kubeadm) => {
    const it = await scene({ server: null, kubeadm })
    const original = it.objects()[KUBEADM]
    expect((await it.apply()).notices).toEqual([expect.stringContaining(notice)])
    expect(it.objects()[KUBEADM]).toEqual(original)
  })
})
