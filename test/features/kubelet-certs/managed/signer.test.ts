import { X509Certificate } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeEach, expect, test, vi } from 'vitest'
import { refuseWhileNeeded } from '../../../../src/features/ca/rotation/dependents.js'
import { finishRotation } from '../../../../src/features/ca/rotation/end.js'
import { doctor } from '../../../../src/features/doctor/doctor.js'
import { statusText } from '../../../../src/features/kubelet-certs/status/output.js'
import { status } from '../../../../src/features/kubelet-certs/status/status.js'
import { clusterPki, failure, startApiServer } from '../../../support/api-server.js'
import { cli, initialised, scratch } from '../../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../../support/openssl.js'
import {
  caOf,
  hangingUp,
  inContext,
  kubeletNode,
  putLease,
  putRequest,
  QUIET,
  recordSigned,
  signedLeaf,
} from '../../../support/signed-nodes.js'

const ca = opensslCertificate({ subject: '/CN=kubelet-ca', extensions: CA_EXTENSIONS, days: 3650 })
const DENIAL = { type: 'Denied', reason: 'CertletSanNotAllowed', message: '192.0.2.9 belongs to n10' }
const LOOPBACK = ['localhost', '127.0.0.1', '::1']

beforeEach(() => {
  vi.stubEnv('HOME', scratch())
  return vi.unstubAllEnvs
})

/** `leaves` has the options of each recorded node's certificate; null for none. `auto` is not recorded. */
async function scene(leaves, auto = undefined, certlet = withCa()) {
  const serving = (name, leaf) => kubeletNode(name, leaf && signedLeaf(leaf.ca ?? caOf(certlet), name, leaf))
  const kubelets = await Promise.all(
    Object.entries(leaves).map(async ([name, leaf]) => ({ ...(await serving(name, leaf)), entry: leaf?.entry })),
  )
  const stranger = auto && (await serving('auto', auto))
  await recordSigned(certlet, kubelets, stranger?.port)
  const api = await startApiServer({ nodes: [...kubelets, stranger].flatMap((each) => each?.node ?? []) })
  return {
    certlet,
    api,
    kubelets,
    stranger,
    status: () => inContext(certlet, api, (run) => status(run, { names: [] })),
  }
}

function withCa() {
  const certlet = cli()
  mkdirSync(join(certlet.dir, 'pki'))
  writeFileSync(join(certlet.dir, 'pki/kubelet-ca.crt'), ca.pem)
  writeFileSync(join(certlet.dir, 'pki/kubelet-ca.key'), ca.key, { mode: 0o600 })
  return certlet
}

const statuses = ({ nodes }) => Object.fromEntries(nodes.map(({ name, status }) => [name, status]))

test('status needs no login, expects what a signer gives, and says what holds a request up', async () => {
  const { api, status } = await scene({
    fresh: {},
    waiting: { used: 85 },
    overdue: { used: 95 },
    renamed: { entry: { extraSans: ['new.example.com'] } },
    approved: { ca: clusterPki().ca },
    denied: null,
    pending: null,
  })
  putRequest(api, 'csr-old', 'fresh', { ...DENIAL, age: 60 })
  putRequest(api, 'csr-new', 'fresh', { type: 'Approved' })
  putRequest(api, 'csr-d', 'denied', DENIAL)
  putRequest(api, 'csr-p', 'pending')
  const report = await status()
  expect(report.nodes.map(({ name, status, detail }) => [name, status, detail])).toEqual([
    ['fresh', 'ok', undefined],
    ['waiting', 'ok', undefined],
    ['overdue', 'expiring', 'its kubelet should have renewed it by now'],
    ['renamed', 'san-drift', 'lacks new.example.com'],
    ['approved', 'untrusted', expect.any(String)],
    ['denied', 'not-serving', 'it has no certificate yet; its CSR csr-d was denied: 192.0.2.9 belongs to n10'],
    ['pending', 'not-serving', 'it has no certificate yet; its CSR csr-p is pending'],
  ])
  const text = statusText(report, false)
  expect(text).toMatch(/For overdue, renamed, .*certs rotate --include-signer/)
  expect(text).toMatch(/For approved, .*trust apply --with-cluster-ca/)
  expect(text).not.toContain('--if-needed')
})

test('a Node that the folder lacks is judged like the rest if a signer serves it, and is unknown if not', async () => {
  const { api, certlet, status, stranger, kubelets } = await scene({ a: {} }, {})
  expect(await status()).toMatchObject({
    unknownNodes: [],
    nodes: [{}, { name: 'auto', status: 'ok', recorded: false }],
  })
  stranger.serve(signedLeaf(ca, 'auto', { used: 95 }))
  expect(statuses(await status()).auto).toBe('expiring')
  stranger.serve(signedLeaf(ca, 'auto', { names: LOOPBACK }))
  expect(await status()).toMatchObject({ unknownNodes: ['auto'], nodes: [{ name: 'a' }] })

  await recordSigned(certlet, kubelets, await hangingUp())
  expect((await status()).unknownNodes).toEqual(['auto'])
  const config = { body: { kubeletconfig: { serverTLSBootstrap: true } } }
  api.intercept = ({ path }) => (path === '/api/v1/nodes/auto/proxy/configz' ? config : undefined)
  expect(await status()).toMatchObject({ unknownNodes: [], unseenNodes: ['auto'] })
})

test('doctor names rivals, denials, a dead signer, another CA and a mode that differs', async () => {
  const { api, certlet } = await scene(
    { a: { used: 85 }, files: { names: LOOPBACK }, strayed: { entry: { managedBy: 'certlet' } } },
    {},
  )
  const findings = async () => {
    const report = await inContext(certlet, api, (run) => doctor(run.kube, QUIET, run.connections.probe, run))
    return Object.fromEntries(report.findings.map(({ code, subjects }) => [code, subjects.map(({ name }) => name)]))
  }
  const modes = { 'mode-differs': ['files', 'strayed'] }
  // As with the isolated overlay, whose Lease is elsewhere.
  putRequest(api, 'csr-1', 'a', { type: 'Approved', reason: 'CertletApproved' })
  expect(await findings()).toEqual(modes)
  putLease(api, ca.pem)
  expect(await findings()).toEqual(modes)
  putLease(api, ca.pem, 3600)
  expect(await findings()).toEqual({ ...modes, 'signer-absent': ['a', 'strayed', 'auto'] })

  putLease(api, clusterPki().ca.pem)
  putRequest(api, 'csr-2', 'auto', { type: 'Approved', reason: 'kubelet-serving cert validated' })
  putRequest(api, 'csr-3', 'strayed', DENIAL)
  putRequest(api, 'csr-4', 'a', { ...DENIAL, age: 60 })
  const metadata = { namespace: 'ops', name: 'kubelet-csr-approver' }
  api.objects['/apis/apps/v1/namespaces/ops/deployments/kubelet-csr-approver'] = { metadata, spec: {} }
  expect(await findings()).toEqual({
    ...modes,
    'signer-other-ca': ['certlet-system/certlet-signer'],
    'rival-approver': ['Deployment ops/kubelet-csr-approver', 'csr-2'],
    'csr-denied': ['csr-3'],
  })
})

test('doctor does not say that the signer serves a Node which it has denied', async () => {
  const { api, certlet } = await scene({ a: {} })
  api.nodes.push((await kubeletNode('denied')).node)
  putLease(api, ca.pem)
  putRequest(api, 'csr-1', 'denied', DENIAL)
  const { notes } = await inContext(certlet, api, (run) => doctor(run.kube, QUIET, run.connections.probe, run))
  expect(notes.filter(({ subjects }) => subjects.some(({ name }) => name === 'denied'))).toMatchObject([
    { status: 'unchecked', subjects: [{ detail: expect.stringContaining('no certificate yet') }] },
  ])
})

test('a CA rotation does without logins, and ends only once the Secret and every kubelet have left the old CA', async () => {
  const { api, certlet, kubelets, stranger } = await scene({ a: {} }, {}, await initialised())
  const flag = `--kubeconfig ${api.kubeconfig()}`
  const old = caOf(certlet)
  const secretPath = '/api/v1/namespaces/certlet-system/secrets/certlet-ca'
  const held = () => Buffer.from(api.objects[secretPath].data['tls.crt'], 'base64').toString()
  await certlet.ok(`pki push --namespace certlet-system ${flag}`)
  const oldSecret = structuredClone(api.objects[secretPath])

  const { nodes, notices, rotation } = await certlet.ok(`pki rotate ${flag}`)
  expect([rotation.stage, nodes[0].outcome]).toEqual(['overlap', 'skipped'])
  expect(notices).toContainEqual(expect.stringMatching(/^Still to renew: a\./))
  expect(notices).toContainEqual(expect.stringMatching(/^Still to renew: auto\./))
  const next = caOf(certlet)
  const first = (pem) => new X509Certificate(pem).fingerprint256
  expect(first(held())).toBe(first(next.pem))

  const finish = () =>
    inContext(certlet, api, (run) => finishRotation(run, { names: [] })).catch(
      ({ code, message }) => `${code}: ${message}`,
    )
  kubelets[0].serve(signedLeaf(next, 'a'))
  expect(await finish()).toMatch(/^ca-still-needed: .* by auto$/)
  stranger.serve(signedLeaf(next, 'auto'))
  putLease(api, old.pem)
  expect(await finish()).toMatch(/^signer-lags: .*Lease/)
  putLease(api, next.pem)
  const newSecret = api.objects[secretPath]
  api.objects[secretPath] = oldSecret
  expect(await finish()).toMatch(/^signer-lags: .*Secret/)
  api.objects[secretPath] = newSecret
  expect(await finish()).toMatchObject({ ended: 'finished', failed: false })
  expect(held()).toBe(certlet.read('pki/kubelet-ca.crt'))
})

test('before a CA goes, Nodes that the folder lacks are checked unless it is known that no signer runs', async () => {
  const { api, certlet } = await scene({}, {})
  const check = (options = {}) =>
    inContext(certlet, api, (run) => refuseWhileNeeded(run, run.cas.bundle[0], ''), options).catch(({ code }) => code)
  expect(await check()).toBeUndefined()
  for (const hidden of ['/leases', '/certificatesigningrequests']) {
    api.intercept = ({ path }) => (path.includes(hidden) ? failure(403, 'forbidden') : undefined)
    expect(await check()).toBe('ca-still-needed')
  }

  await recordSigned(certlet, [await kubeletNode('a')])
  expect(await check({ askCluster: false })).toBe('no-kubeconfig')
})
