import { describe, expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import { deleteUnsignedCsrs } from '../../../src/features/cluster-ca/published/csrs.js'
import { publish } from '../../../src/features/cluster-ca/published/publish.js'
import { accessToReview, reviewLines } from '../../../src/features/cluster-ca/published/review.js'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { CSRS } from '../../../src/lib/kube/csr.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { parseCertificates, toPem } from '../../../src/lib/x509/certificate.js'
import { base64, clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const makeCa = (subject, options = {}) =>
  parseCertificates(opensslCertificate({ subject, extensions: CA_EXTENSIONS, ...options }).pem)[0]
const [old] = parseCertificates(clusterPki().ca.pem)
const extended = makeCa('/CN=kubernetes', { key: clusterPki().ca.key, days: 90 })
const fresh = makeCa('/CN=kubernetes-new')
const other = makeCa('/CN=other')

const target = (signer, fields = {}) => ({ name: 'ca', signer, alsoTrusted: [], dropped: [], ...fields })
const retiring = target(fresh, { dropped: [old] })

const INFO = '/api/v1/namespaces/kube-public/configmaps/cluster-info'
const SYSTEM = '/api/v1/namespaces/kube-system'
const CLIENT_CAS = `${SYSTEM}/configmaps/extension-apiserver-authentication`
const rootCaPath = (namespace) => `/api/v1/namespaces/${namespace}/configmaps/kube-root-ca.crt`

const infoText = (cas) => `apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: ${base64(toPem(cas))}
    server: https://192.0.2.1:6443
  name: ""
contexts: null
current-context: ""
kind: Config
users: null
`

async function cluster() {
  const api = await startApiServer()
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 10_000)
  onTestFinished(() => client.close())
  const put = (path, fields) => {
    const [name, namespace] = [path.split('/').at(-1), /namespaces\/([^/]+)/.exec(path)?.[1]]
    api.objects[path] = { ...fields, metadata: { name, namespace, uid: name, ...fields.metadata } }
  }
  const putToken = (id, data) =>
    put(`${SYSTEM}/secrets/bootstrap-token-${id}`, {
      type: 'bootstrap.kubernetes.io/token',
      data: Object.fromEntries(Object.entries(data).map(([key, value]) => [key, base64(value)])),
    })
  return { api, client, put, putToken }
}

describe('publishing', () => {
  /** The controller manager has `root`, and acts only after certlet has looked once. */
  async function publishing({ held = [old], root, signs = true, skips = [] }) {
    const made = await cluster()
    const { api, client, put, putToken } = made
    put(INFO, { data: { kubeconfig: infoText(held), 'jws-kubeconfig-abcdef': 'before' } })
    put(CLIENT_CAS, { data: { 'client-ca-file': toPem(held), 'requestheader-client-ca-file': other.pem } })
    for (const namespace of ['kube-system', 'shop']) put(rootCaPath(namespace), { data: { 'ca.crt': toPem(held) } })
    putToken('abcdef', { 'usage-bootstrap-signing': 'true' })
    const controller = ({ path }) => {
      const isAgain = api.requests.filter((request) => request.path === path).length > 1
      if (signs && path.endsWith('/secrets')) api.objects[INFO].data['jws-kubeconfig-abcdef'] ??= 'after'
      if (path !== '/api/v1/configmaps' || !isAgain) return
      const behind = ['kube-system', 'shop']
        .filter((namespace) => !skips.includes(namespace))
        .map((namespace) => api.objects[rootCaPath(namespace)].data)
        .find((data) => data['ca.crt'] !== toPem(root))
      if (behind) behind['ca.crt'] = toPem(root)
    }
    api.intercept = controller
    const run = (targets, { timeoutMs = 200, interrupt = new AbortController().signal } = {}) =>
      publish({ progress: { step() {}, finish() {} }, interrupt, timeoutMs }, client, targets)
    return { ...made, controller, run }
  }
  const writesOf = ({ requests }) => requests.filter(({ method }) => method === 'PUT').map(({ path }) => path)
  const IMPATIENT = { timeoutMs: 5 }

  test.each([
    ['an extension', [old], target(extended), [extended]],
    ['a second CA', [old], target(old, { alsoTrusted: [fresh] }), [old, fresh]],
    ['the end of a rotation', [old, fresh], retiring, [fresh]],
  ])('%s reaches every copy, and a second run writes nothing', async (_, held, wanted, root) => {
    const { api, run } = await publishing({ held, root })
    expect(await run([wanted])).toEqual([])
    expect(api.objects[INFO].data).toEqual({ kubeconfig: infoText(root), 'jws-kubeconfig-abcdef': 'after' })
    expect(api.objects[CLIENT_CAS].data).toEqual({
      'client-ca-file': toPem(root),
      'requestheader-client-ca-file': other.pem,
    })
    expect(api.objects[rootCaPath('shop')].data['ca.crt']).toBe(toPem(root))
    await run([wanted])
    expect(writesOf(api)).toEqual([CLIENT_CAS, INFO])
  })

  test("the front proxy's CA changes only its own key, and kubeadm-certs goes", async () => {
    const { api, put, run } = await publishing({ root: [old] })
    put(`${SYSTEM}/secrets/kubeadm-certs`, {})
    const notices = await run([target(fresh, { name: 'front-proxy-ca', dropped: [other] })])
    expect(notices).toEqual([expect.stringContaining('upload-certs')])
    expect(api.objects[`${SYSTEM}/secrets/kubeadm-certs`]).toBeUndefined()
    expect(api.objects[CLIENT_CAS].data).toEqual({
      'client-ca-file': old.pem,
      'requestheader-client-ca-file': fresh.pem,
    })
    expect(writesOf(api)).toEqual([CLIENT_CAS])
  })

  test('an unrelated CA stays and is named, and a bundle without ours is left alone', async () => {
    const { api, put, run } = await publishing({ held: [old, other], root: [fresh, other] })
    put(INFO, { data: { kubeconfig: infoText([other]) } })
    expect(await run([retiring])).toEqual([
      expect.stringMatching(/^client-ca-file .* also trusts "CN=other"/),
      expect.stringMatching(/cluster-info was left as it is/),
      expect.stringMatching(/^kube-root-ca.crt also trusts "CN=other"/),
    ])
    expect(api.objects[CLIENT_CAS].data['client-ca-file']).toBe(toPem([fresh, other]))
    expect(writesOf(api)).toEqual([CLIENT_CAS])
  })

  test('an API server that puts the old CA back fails it', async () => {
    const { api, run } = await publishing({ root: [fresh] })
    api.intercept = ({ method, path }) => {
      if (method === 'GET' && path === CLIENT_CAS) api.objects[path].data['client-ca-file'] = toPem([fresh, old])
    }
    await expect(run([retiring], IMPATIENT)).rejects.toThrow('keeps putting an earlier CA back into client-ca-file')
  })

  test('a namespace that does not follow is named, after trust has ended', async () => {
    const { api, put, run } = await publishing({ root: [fresh], skips: ['shop'] })
    put(rootCaPath('kube-system'), { data: { 'ca.crt': fresh.pem } })
    delete api.objects[INFO]
    await expect(run([retiring], IMPATIENT)).rejects.toMatchObject({
      message: expect.stringContaining('1 namespace (shop)'),
      hint: expect.stringContaining('immutable'),
    })
    expect(api.objects[CLIENT_CAS].data['client-ca-file']).toBe(fresh.pem)
  })

  test('it waits for a signature only while a token can sign', async () => {
    const waiting = await publishing({ root: [fresh], signs: false })
    await expect(waiting.run([retiring], IMPATIENT)).rejects.toThrow('has not been signed again')
    const { api, putToken, run } = await publishing({ root: [fresh], signs: false })
    putToken('abcdef', { 'usage-bootstrap-signing': 'true', expiration: '2020-01-01T00:00:00Z' })
    await run([retiring])
    expect(parse(api.objects[INFO].data.kubeconfig)).toEqual(parse(infoText([fresh])))
  })

  test('an interrupt is not blamed on the controller manager', async () => {
    const { run } = await publishing({ root: [old], signs: false })
    await expect(run([retiring], { interrupt: AbortSignal.abort() })).rejects.toMatchObject({ code: 'interrupted' })
  })

  test.each(['clusters: [', 'clusters: []', infoText([]), '- a'])(
    'the cluster-info %j is not written',
    async (text) => {
      const { api, put, run } = await publishing({ held: [fresh], root: [fresh] })
      put(INFO, { data: { kubeconfig: text } })
      await expect(run([retiring])).rejects.toMatchObject({ code: 'bad-cluster-info' })
      expect(writesOf(api)).toEqual([])
    },
  )
})

describe('unsigned CSRs', () => {
  const csr = (signer, status = {}, metadata = {}) => ({ metadata, spec: { signerName: signer }, status })
  const CLIENT = 'kubernetes.io/kube-apiserver-client'

  test('those that the controller manager could still sign are deleted', async () => {
    const { api, client, put } = await cluster()
    put(`${CSRS}/approved`, csr(CLIENT, { conditions: [{ type: 'Approved' }] }))
    put(`${CSRS}/node`, csr(`${CLIENT}-kubelet`, {}, { finalizers: ['example.com/keep'] }))
    put(`${CSRS}/serving`, csr('kubernetes.io/kubelet-serving'))
    put(`${CSRS}/signed`, csr(CLIENT, { certificate: 'eA==' }))
    put(`${CSRS}/denied`, csr(CLIENT, { conditions: [{ type: 'Denied' }] }))
    put(`${CSRS}/mesh`, csr('example.com/mesh'))
    expect(await deleteUnsignedCsrs(client)).toEqual(['approved', 'node', 'serving'])
    expect(api.list(CSRS).map(({ metadata }) => metadata.name)).toEqual(['signed', 'denied', 'mesh'])
    expect(api.requests.filter(({ method }) => method === 'PATCH')).toMatchObject([
      { path: `${CSRS}/node`, body: { metadata: { finalizers: null } } },
    ])
  })

  test('one that outlasts its deletion is an error', async () => {
    const { api, client, put } = await cluster()
    put(`${CSRS}/kept`, csr(CLIENT))
    api.intercept = ({ method }) => (method === 'DELETE' ? { body: {} } : undefined)
    await expect(deleteUnsignedCsrs(client)).rejects.toThrow('the new CA would sign them: kept')
  })
})

test('the review lists what a new CA does not end, and no secret', async () => {
  const { api, client, put, putToken } = await cluster()
  putToken('abcdef', { 'token-secret': 'hidden' })
  putToken('expired', { expiration: '2020-01-01T00:00:00Z' })
  put('/api/v1/namespaces/ci/secrets/deploy', {
    type: 'kubernetes.io/service-account-token',
    metadata: { annotations: { 'kubernetes.io/service-account.name': 'robot' } },
    data: { token: base64('hidden') },
  })
  const bound = (name, role, ...subjects) => ({ metadata: { name }, roleRef: { name: role }, subjects })
  const masters = { kind: 'Group', name: 'system:masters' }
  const job = { kind: 'ServiceAccount', namespace: 'kube-system', name: 'job-controller' }
  const bindings = [
    bound('stock', 'cluster-admin', masters),
    bound('system:controller:job-controller', 'system:controller:job-controller', job),
    bound('cluster-admin', 'cluster-admin', masters, { kind: 'User', name: 'eve\n' }),
    bound('system:controller:more', 'cluster-admin', job),
  ]
  api.intercept = ({ path }) => {
    if (path.endsWith('bindings')) return { body: { items: path.endsWith('/clusterrolebindings') ? bindings : [] } }
  }
  api.nodes = [nodeObject('cp', {}, { 'node-role.kubernetes.io/control-plane': '' }), nodeObject('worker')]
  const volumes = [{ hostPath: { path: '/etc' } }]
  const pod = (name, spec, annotations = {}) => ({ metadata: { name, namespace: 'ci', annotations }, spec })
  api.pods = [
    pod('shell', { nodeName: 'cp', volumes, containers: [{ securityContext: { privileged: true } }] }),
    pod('plain', { nodeName: 'cp', containers: [{}] }),
    pod('etcd', { nodeName: 'cp', volumes }, { 'kubernetes.io/config.mirror': 'hash' }),
    pod('elsewhere', { nodeName: 'worker', volumes }),
  ]
  const found = await accessToReview(client)
  expect(reviewLines(found).filter((line) => line.startsWith(' '))).toEqual([
    '  kube-system/bootstrap-token-abcdef: never expires',
    '  ci/deploy: logs in as the service account robot',
    '  cluster-admin: gives cluster-admin to Group system:masters, User eve\\x0a',
    '  system:controller:more: gives cluster-admin to ServiceAccount kube-system/job-controller',
    '  ci/shell: on cp, with a privileged container, hostPath /etc',
  ])
  expect(JSON.stringify(found)).not.toMatch(new RegExp(`hidden|${base64('hidden')}`))
})
