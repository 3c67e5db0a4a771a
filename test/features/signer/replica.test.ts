import { X509Certificate } from 'node:crypto'
import { appendFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { makeCa, selfSigned } from '../../../src/lib/x509/issue.js'
import { keyToPem } from '../../../src/lib/x509/keys.js'
import { base64, failure, startApiServer } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { newKey } from '../../support/kubelet-csr.js'
import { NO_SAN_RULES, signerCluster } from '../../support/signer-loop.js'
import { isTrue, startReplica } from '../../support/signer-replica.js'

const SECRET = '/api/v1/namespaces/kube-system/secrets/ca'
const INVENTORY = '/api/v1/namespaces/kube-system/configmaps/certlet-nodes'
const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/certlet-signer'
const [FROM_SECRET, APPROVING] = [{ 'ca-secret': 'ca' }, { 'approve-only': true }]

const DEFAULTS = { version: 2, sans: NO_SAN_RULES, certificateLifetimeMs: YEAR }

function newCa(name, options = {}) {
  const key = newKey()
  const { pem, fingerprint } = makeCa(key, { name, ...options })
  return { pem, fingerprint, key: keyToPem(key) }
}
const secretOf = ({ pem, key }, annotations = {}) => ({
  metadata: { name: 'ca', namespace: 'kube-system', annotations },
  data: { 'tls.crt': base64(pem), 'tls.key': base64(key) },
})
const configMapOf = (content) => ({
  metadata: { name: 'certlet-nodes', namespace: 'kube-system' },
  data: { 'nodes.json': typeof content === 'string' ? content : JSON.stringify({ ...DEFAULTS, ...content }) },
})
function folderOf(nodes) {
  const dir = scratch()
  writeFileSync(join(dir, 'certlet.yaml'), `version: 1\nnodes:\n${nodes}`)
  return dir
}
const verifiedCertificate = async (replica) => new X509Certificate((await replica.certificate()).cert)

test('a Secret is awaited, followed, outlived when it goes bad, and obeyed when it is deleted', async () => {
  const { api, file, decided, leaf, csr } = await signerCluster()
  const [first, second] = [newCa('first'), newCa('second')]
  const replica = await startReplica(api, FROM_SECRET)
  file('early', 'n1', ['n1'])
  await replica.says('it cannot sign (no-ca-secret)')
  expect(replica.logged('not-ready').at(-1).hint).toContain('give the signer that --namespace')
  expect((await verifiedCertificate(replica)).issuer).toMatch(/^CN=127.0.0.1@/)

  // As an editor on Windows saves it.
  api.objects[SECRET] = secretOf({ ...first, pem: `\uFEFF${first.pem.replaceAll('\n', '\r\n')}` })
  await decided('early')
  expect([leaf('early').issuer, (await verifiedCertificate(replica)).issuer]).toEqual(['CN=first', 'CN=first'])

  const bad = [
    [secretOf({ ...second, pem: 'garbage' }), 'no certificate in PEM'],
    [secretOf({ ...second, key: second.key.slice(0, 90) }), 'tls.key: it is not a private key'],
    [secretOf({ ...second, key: first.key }), 'tls.key is not the key'],
    [secretOf({ ...second, pem: selfSigned(newKey(), ['a']).pem }), 'not a CA'],
    [secretOf(newCa('old', { now: new Date(Date.now() - YEAR), lifetimeMs: DAY })), 'expired'],
    [secretOf(second, { 'certlet.io/cluster': 'another' }), 'is for the cluster'],
  ]
  for (const [secret, words] of bad) {
    api.objects[SECRET] = secret
    await isTrue(() => replica.logged('ca-kept').at(-1)?.message.includes(words))
  }
  expect(JSON.stringify(replica.logged('ca-kept'))).not.toContain(second.key.split('\n')[1])
  file('meanwhile', 'n1', ['n1'])
  await decided('meanwhile')
  expect([leaf('meanwhile').issuer, await replica.ready()]).toEqual(['CN=first', undefined])

  api.objects[SECRET] = secretOf({ ...second, pem: second.pem + first.pem })
  await isTrue(() => replica.logged('ca-loaded').length === 2)
  file('later', 'n1', ['n1'])
  await decided('later')
  expect(leaf('later').issuer).toBe('CN=second')
  expect(Buffer.from(csr('later').status.certificate, 'base64').toString().endsWith(first.pem)).toBe(true)

  delete api.objects[SECRET]
  await replica.says('it cannot sign (no-ca-secret)')
  file('too-late', 'n1', ['n1'])
  await isTrue(() => replica.logged('csr-failed').some((line) => line.csr === 'too-late'))
  expect(csr('too-late').status).toEqual({})
})

test('the ConfigMap gives names and the lifetime, and while it cannot be read nothing is decided', async () => {
  const { api, file, decided, leaf, csr } = await signerCluster()
  const nodes = [{ name: 'n1', targets: ['192.0.2.1'], extraSans: ['extra.example'] }]
  const good = () => configMapOf({ certificateLifetimeMs: 10 * DAY, nodes })
  Object.assign(api.objects, { [SECRET]: secretOf(newCa('ca')), [INVENTORY]: good() })
  const replica = await startReplica(api, { ...FROM_SECRET, 'allow-cidr': [] })
  await replica.says()
  api.objects[INVENTORY] = configMapOf('{')
  await replica.says('it has no inventory to go by (bad-cluster-record)')
  api.objects[INVENTORY] = configMapOf({ version: 99 })
  await replica.says('it has no inventory to go by (newer-format)')
  file('own', 'n1', ['n1', '192.0.2.1'])
  await isTrue(() => replica.logged('csr-failed').length > 0)
  expect(csr('own').status).toEqual({})

  api.objects[INVENTORY] = good()
  file('stolen', 'n2', ['n2', 'extra.example'])
  expect((await decided('own')).type).toBe('Approved')
  expect(leaf('own').subjectAltName).toContain('DNS:extra.example')
  expect(Math.round((Date.parse(leaf('own').validTo) - Date.now()) / DAY)).toBe(10)
  expect((await decided('stolen')).reason).toBe('CertletNameOfAnotherNode')
})

test.each(['folder', 'ConfigMap'])(
  "a Node that lists an entry's address gets none of its names: %s",
  async (source) => {
    const { api, file, decided } = await signerCluster()
    // As a release that matched by address wrote it.
    const nodes = [
      { name: 'web', nodeName: 'n1', targets: ['10.0.0.1'], extraSans: ['api.example'], managedBy: 'signer' },
    ]
    api.objects[INVENTORY] = configMapOf({ nodes })
    const entry = '  - {name: web, target: 10.0.0.1, extraSans: [api.example], managedBy: signer}\n'
    await startReplica(api, { ...APPROVING, ...(source === 'folder' && { dir: folderOf(entry) }) })
    for (const name of ['web', '10.0.0.1', 'api.example']) {
      file(name, 'n1', ['n1', name])
      expect(await decided(name)).toMatchObject({
        reason: 'CertletNameOfAnotherNode',
        message: expect.stringContaining('record it under the name n1'),
      })
    }
  },
)

test("a folder's edits count at once, and need no second watch of the Nodes", async () => {
  const { api, file, decided } = await signerCluster()
  const dir = folderOf('  - {name: db, target: 10.0.0.2}\n')
  const replica = await startReplica(api, { ...APPROVING, dir, 'allow-cidr': [] })
  file('claimed', 'n2', ['n2', 'db'])
  expect((await decided('claimed')).reason).toBe('CertletNameOfAnotherNode')
  appendFileSync(join(dir, 'certlet.yaml'), '  - {name: n10, target: 10.0.0.10}\n')
  file('added', 'n10', ['n10', '10.0.0.10'])
  expect((await decided('added')).type).toBe('Approved')
  expect(api.objects[LEASE].metadata.annotations).toEqual({ 'certlet.io/approve-only': 'true' })
  const nodeLists = api.requests.filter(({ path, query }) => path === '/api/v1/nodes' && !query.has('watch'))
  expect(nodeLists).toHaveLength(1)
  appendFileSync(join(dir, 'certlet.yaml'), '  - {')
  expect(await replica.ready()).toMatch(/^it has no inventory to go by/)
})

test('with an infrastructure cluster, the Lease and the Secret are there and nothing else is', async () => {
  const [{ api, file, decided }, infra, ca] = [await signerCluster(), await startApiServer(), newCa('ca')]
  infra.objects[SECRET] = secretOf(ca, { 'certlet.io/cluster': api.uid })
  const flags = { ...FROM_SECRET, 'infra-kubeconfig': infra.kubeconfig() }
  const replicas = [await startReplica(api, flags), await startReplica(api, flags)]
  file('a', 'n1', ['n1'])
  await decided('a')
  await Promise.all(replicas.map((replica) => replica.says()))
  expect(replicas.filter((replica) => replica.describe().lease.leader)).toHaveLength(1)
  expect(infra.objects[LEASE].metadata.annotations).toEqual({ 'certlet.io/ca': ca.fingerprint })
  expect(api.requests.filter(({ path }) => /leases|secrets/.test(path))).toEqual([])
  expect(infra.requests.filter(({ path }) => !/leases|secrets|selfsubject/.test(path))).toEqual([])

  const stranger = await startApiServer()
  await expect(startReplica(stranger, flags)).rejects.toMatchObject({ code: 'other-cluster', exitCode: 2 })
  infra.intercept = ({ path }) => (path === LEASE ? failure(503) : undefined)
  await Promise.any(replicas.map((replica) => replica.says('it cannot reach the Lease (api-failed)')))
})

test('it refuses to start with no policy, in another cluster, or short of a right', async () => {
  const api = await startApiServer()
  const refusal = (flags) => startReplica(api, flags).catch((error) => error)
  expect(await refusal({ ...APPROVING, 'allow-cidr': [] })).toMatchObject({ code: 'no-policy', exitCode: 2 })
  const dir = folderOf('  - {name: n1}\n')
  writeClusterRecord(dir, { uid: 'another', apiEndpoint: 'api', serviceRanges: [] })
  expect((await refusal({ ...APPROVING, dir })).code).toBe('other-cluster')
  const stale = api.kubeconfig({ user: { token: 'stale' } })
  expect((await refusal({ ...APPROVING, kubeconfig: stale })).code).toBe('api-unauthorized')
  api.allows = ({ verb, resource }) => verb !== 'sign' && resource !== 'secrets' && resource !== 'tokenreviews'
  expect((await refusal({ ...FROM_SECRET, listen: ':0' })).message).toMatch(
    /may not: sign signers kubernetes.io\/kubelet-serving, create tokenreviews, list secrets kube-system\/ca, watch secrets kube-system\/ca$/,
  )
  expect(api.objects).toEqual({})
  await (await startReplica(api, APPROVING)).says()
})

test('it starts while the API server is away, and makes its checks when that is back', async () => {
  const { api, file, decided } = await signerCluster()
  api.intercept = () => failure(503)
  const [good, lax] = [await startReplica(api, APPROVING), await startReplica(api, { ...APPROVING, 'allow-cidr': [] })]
  expect(await good.ready()).toBe('it waits for Kubernetes (api-failed)')
  file('a', 'n1', ['n1'])
  api.intercept = () => undefined
  expect((await decided('a')).type).toBe('Approved')
  await expect(lax.ended).rejects.toMatchObject({ code: 'no-policy' })
  expect(lax.logged('leading')).toEqual([])
})

test.each([
  [{}, 'nothing to sign with'],
  [{ ...APPROVING, 'allow-cidr': ['10.0.0.1'] }, 'not a range'],
  [{ ...APPROVING, 'allow-dns-suffix': ['.'] }, 'is empty'],
  [{ ...APPROVING, 'allow-dns-suffix': ['a.example,10.0.0.1'] }, 'is an address'],
  [{ ...APPROVING, lifetime: '5s' }, 'too short'],
  [{ ...APPROVING, namespace: '../x' }, 'would refuse --namespace'],
  [{ ...APPROVING, dir: '/nonexistent' }, 'certlet.yaml'],
  [{ ...APPROVING, 'metrics-auth': 'none' }, 'does nothing without --listen'],
  [{ ...APPROVING, listen: ':0', 'metrics-auth': 'token' }, 'needs --metrics-token-file'],
  [{ 'ca-secret': 'a/b' }, 'would refuse --ca-secret'],
  [{ vault: 'pki' }, 'not MOUNT/ROLE'],
])('%j is refused before Kubernetes is asked', async (flags, words) => {
  const api = await startApiServer()
  await expect(startReplica(api, flags)).rejects.toMatchObject({ exitCode: 2, message: expect.stringContaining(words) })
  expect(api.requests).toEqual([])
})

test('while it waits for its first lists it is not ready, and that is no error', async () => {
  const { api } = await signerCluster()
  api.intercept = ({ path }) => (path.startsWith('/api/v1/nodes') ? 'hang' : undefined)
  const replica = await startReplica(api, APPROVING)
  await replica.says('its view of the cluster is not current (api-unreachable)')
  expect(replica.logged('not-ready')).toEqual([])
})
