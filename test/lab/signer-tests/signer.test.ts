import { X509Certificate } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, afterEach, beforeAll, expect, onTestFailed, onTestFinished, test, vi } from 'vitest'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { CSRS } from '../../../src/lib/kube/csr.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { cli, scratch } from '../../support/cli.js'
import { ask } from '../../support/https.js'
import { servingSpec } from '../../support/kubelet-csr.js'
import { opensslVerify } from '../../support/openssl.js'
import { startSigner } from '../../support/service.js'
import { eventually, host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'

const HOME = 'signer-test'
const SLOW = 240_000
const LABEL = 'test=signer'
// Wide enough to hold the Service range, so that no denial is for want of a range.
const FLAGS = ['--allow-cidr', '10.0.0.0/8', '--namespace', HOME]
const FROM_SECRET = [...FLAGS, '--ca-secret', 'certlet-ca']
const [n1, n2] = [host(1), host(2)]
const env = { KUBECONFIG: process.env.KUBECONFIG }
const [certlet, folderless] = [cli({ env }), cli({ env })]
const clients = {}

const open = async (kubeconfig) => new KubeClient(await loadKubeconfig({ kubeconfig }), 30_000)
const caOf = (folder) => folder.read('pki/kubelet-ca.crt')
const filed = () => clients.admin.list(`${CSRS}?labelSelector=${LABEL}`, (csr) => csr)
const pemOf = ({ status }) => Buffer.from(status.certificate, 'base64').toString()
const decisionsOf = ({ logs }) => logs.filter(({ event }) => event === 'decision')

/** With the kubelet's own client certificate, so that it is the API server that says who asks. */
async function loginOf(node) {
  const path = join(scratch(), 'kubelet.conf')
  writeFileSync(path, await node.sh('kubectl --kubeconfig /etc/kubernetes/kubelet.conf config view --flatten'))
  return open(path)
}

function file(name, node, names, changes = {}) {
  const { username: _, groups: __, ...spec } = servingSpec(node.name, names, changes)
  const metadata = { name, labels: { test: 'signer' } }
  return clients[node.name].create(CSRS, {
    apiVersion: 'certificates.k8s.io/v1',
    kind: 'CertificateSigningRequest',
    metadata,
    spec,
  })
}

const decided = (name) =>
  eventually(async () => {
    const csr = await clients.admin.get(`${CSRS}/${name}`)
    return csr.status.conditions && csr
  }, `a decision on ${name}`)

beforeAll(async () => {
  ;[clients.admin, clients.n1, clients.n2] = await Promise.all([open(env.KUBECONFIG), loginOf(n1), loginOf(n2)])
  await Promise.all([apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: HOME } }), certlet.ok('pki init')])
  await certlet.ok(`pki push --kubeconfig ${process.env.KUBECONFIG} --namespace ${HOME}`)
})

afterEach(() => kubectl('delete', '--raw', `${CSRS}?labelSelector=${LABEL}`))

afterAll(async () => {
  await kubectl('delete', '--namespace', HOME, 'secrets,leases', '--all')
  for (const client of Object.values(clients)) client.close()
})

test('bad requests of real nodes are denied with a reason and an Event, and a good one gets our certificate', async () => {
  await apply({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'n10' } })
  onTestFinished(async () => void (await kubectl('delete', 'node', 'n10')))
  const signer = await startSigner(certlet, FLAGS)
  const { spec: service } = await clients.admin.get('/api/v1/namespaces/default/services/kubernetes')
  const usages = ['digital signature', 'server auth', 'client auth']
  const cases = [
    ['longer-name', n1, ['n1', 'n10'], {}, 'CertletNameOfAnotherNode', 'n10 belongs to n10'],
    ['others-address', n1, ['n1', n2.address], {}, 'CertletNameOfAnotherNode', `${n2.address} belongs to n2`],
    ['api-service', n1, ['n1', service.clusterIP], {}, 'CertletReservedName', service.clusterIP],
    ['api-endpoint', n2, ['n2', n1.address], {}, /NameOfAnotherNode|ReservedName/, n1.address],
    ['client-auth', n1, ['n1'], { usages }, 'CertletWrongUsage', 'client auth'],
  ]
  await file('other-signer', n2, ['n2'], { signerName: 'example.com/other' })
  for (const [name, node, names, changes] of cases) await file(name, node, names, changes)
  // The API server itself refuses these two, so only test/server/signer can show them to a signer.
  const { request } = servingSpec('n10', ['n10'])
  await expect(file('others-subject', n1, [], { request })).rejects.toMatchObject({ status: 403 })
  await expect(file('garbage', n1, [], { pem: 'garbage' })).rejects.toThrow(/PEM/)

  for (const [name, , , , reason, words] of cases) {
    const { status, metadata } = await decided(name)
    const said = { reason: expect.stringMatching(reason), message: expect.stringContaining(words) }
    expect(status, name).toEqual({ conditions: [expect.objectContaining({ type: 'Denied', ...said })] })
    const events = `/api/v1/events?fieldSelector=involvedObject.uid=${metadata.uid}`
    const event = await eventually(async () => (await clients.admin.get(events)).items[0], `the Event of ${name}`)
    expect(event, name).toMatchObject({ type: 'Warning', ...said })
  }

  await file('good', n2, ['n2', n2.address])
  const good = await decided('good')
  expect(good.status.conditions).toMatchObject([{ type: 'Approved', reason: 'CertletApproved' }])
  expect(opensslVerify(pemOf(good), caOf(certlet), { name: n2.address })).toBe('OK')
  expect(certlet.read('state/ledger.jsonl')).toContain(new X509Certificate(pemOf(good)).serialNumber)
  expect((await clients.admin.get(`${CSRS}/other-signer`)).status).toEqual({})
  expect((await signer.stop()).exitCode).toBe(0)

  // So kube-controller-manager was there to win the race.
  await file('by-hand', n2, ['n2'])
  await kubectl('certificate', 'approve', 'by-hand')
  const theirs = await eventually(async () => pemOf(await decided('by-hand')), 'kube-controller-manager to sign')
  expect(new X509Certificate(theirs).issuer).toBe('CN=kubernetes')
})

test('a leader is killed in the middle of a backlog, and the other replica finishes it', async () => {
  const names = Array.from({ length: 200 }, (_, index) => `backlog-${index}`)
  for (let at = 0; at < names.length; at += 20) {
    await Promise.all(names.slice(at, at + 20).map((name) => file(name, n2, ['n2', n2.address])))
  }
  const starting = [0, 1].map(() => startSigner(folderless, FROM_SECRET))
  onTestFailed(async () => {
    for (const { logs } of await Promise.all(starting)) console.log(logs.filter(({ event }) => event !== 'decision'))
  })
  // Each is watched from its own start: the first may be at work before the second is up.
  const atWork = async (replica) => {
    await vi.waitUntil(() => decisionsOf(replica).length >= 10, { timeout: SLOW, interval: 5 })
    return replica
  }
  const leader = await Promise.any(starting.map((replica) => replica.then(atWork)))
  expect((await leader.stop('SIGKILL')).signal).toBe('SIGKILL')
  const atDeath = await filed()
  const waiting = atDeath.filter(({ status }) => !status.conditions)
  expect(waiting.length).toBeGreaterThan(0)
  expect(waiting.length).toBeLessThan(names.length)

  const heir = (await Promise.all(starting)).find((replica) => replica !== leader)
  await eventually(() => decisionsOf(heir).length > 0, 'the other replica to take over', SLOW)
  const isFinished = async () => (await filed()).every(({ status }) => status.conditions)
  await vi.waitUntil(isFinished, { timeout: SLOW, interval: 1000 })
  await heir.stop()
  const ca = new X509Certificate(caOf(certlet))
  const serials = new Map()
  for (const csr of await filed()) {
    expect(csr.status.conditions).toMatchObject([{ type: 'Approved', reason: 'CertletApproved' }])
    const leaf = new X509Certificate(pemOf(csr))
    expect(leaf.verify(ca.publicKey)).toBe(true)
    serials.set(csr.metadata.name, leaf.serialNumber)
  }
  expect(new Set(serials.values()).size).toBe(names.length)
  // What the leader wrote stands, approved or not, and no CSR was decided by both.
  for (const csr of atDeath.filter(({ status }) => status.certificate)) {
    expect(serials.get(csr.metadata.name)).toBe(new X509Certificate(pemOf(csr)).serialNumber)
  }
  const logged = [leader, heir].flatMap(decisionsOf).filter(({ csr }) => serials.has(csr))
  expect(new Set(logged.map(({ csr }) => csr)).size).toBe(logged.length)
  expect(logged.filter(({ csr, serial }) => serials.get(csr) !== serial)).toEqual([])
})

test('/metrics asks Kubernetes who calls, and a replaced Secret is used at once', async () => {
  const group = 'rbac.authorization.k8s.io'
  const [apiVersion, metadata] = [`${group}/v1`, { name: HOME }]
  const account = (name) => ({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name, namespace: HOME } })
  const subjects = [{ kind: 'ServiceAccount', name: 'scraper', namespace: HOME }]
  const successor = cli({ env })
  const [signer] = await Promise.all([
    startSigner(folderless, FROM_SECRET),
    successor.ok('pki init'),
    apply(
      account('scraper'),
      account('bystander'),
      { apiVersion, kind: 'ClusterRole', metadata, rules: [{ nonResourceURLs: ['/metrics'], verbs: ['get'] }] },
      {
        apiVersion,
        kind: 'ClusterRoleBinding',
        metadata,
        subjects,
        roleRef: { apiGroup: group, kind: 'ClusterRole', name: HOME },
      },
    ),
  ])
  const tokenOf = (name) => kubectl('create', 'token', name, '--namespace', HOME)
  const [scraper, bystander] = await Promise.all(['scraper', 'bystander'].map(tokenOf))
  await file('before', n2, ['n2'])
  expect(opensslVerify(pemOf(await decided('before')), caOf(certlet))).toBe('OK')

  const get = (path, bearer) => ask(signer.url + path, { ca: caOf(certlet), bearer })
  const { status, text } = await get('/metrics', scraper)
  expect(status).toBe(200)
  expect(text).toMatch(/^certlet_signer_decisions_total\{outcome="issued".* [1-9]/m)
  expect(text).toContain('certlet_signer_certificate_expiry_timestamp_seconds{node="n2"}')
  const refused = [get('/metrics', bystander), get('/configz', scraper), get('/metrics'), get('/metrics', 'guess')]
  expect((await Promise.all(refused)).map((answer) => answer.status)).toEqual([403, 403, 401, 401])

  expect((await successor.json(`pki push --kubeconfig ${process.env.KUBECONFIG} --namespace ${HOME}`)).error.code).toBe(
    'foreign-ca',
  )
  onTestFinished(async () => void (await certlet.ok('pki push --force')))
  const { ca } = await successor.ok(`pki push --kubeconfig ${process.env.KUBECONFIG} --namespace ${HOME} --force`)
  const onLease = () => kubectl('get', 'lease', 'certlet-signer', '--namespace', HOME, '--output=yaml')
  await eventually(async () => (await onLease()).includes(`certlet.io/ca: ${ca.fingerprint}`), 'the Lease to name it')
  await file('after', n2, ['n2'])
  expect(opensslVerify(pemOf(await decided('after')), caOf(successor))).toBe('OK')
})
