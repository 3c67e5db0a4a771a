import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { createServer as createTcpServer } from 'node:net'
import { dirname, join } from 'node:path'
import { setImmediate as turn } from 'node:timers/promises'
import { createServer } from 'node:tls'
import { expect, onTestFinished, test, vi } from 'vitest'
import { stringify } from 'yaml'
import { checkNode } from '../../../src/core/folder/config/schema.js'
import { probeKubelets } from '../../../src/features/doctor/kubelet-probe.js'
import { localTimers } from '../../../src/features/doctor/renewal.js'
import { CertletError } from '../../../src/lib/errors.js'
import { base64, clusterPki, failure, nodeObject, startApiServer } from '../../support/api-server.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'
import { datedCertificate } from '../../support/dated-certificate.js'
import { CA_EXTENSIONS, opensslCertificate, opensslKey } from '../../support/openssl.js'
import { startProxy } from '../../support/proxy.js'

const FLAG = 'kubelet-certificate-authority'
const SYSTEM = '/api/v1/namespaces/kube-system'
const BUNDLE = `${SYSTEM}/configmaps/kubelet-ca`
const KUBEADM = `${SYSTEM}/configmaps/kubeadm-config`
const REQUESTS = '/apis/certificates.k8s.io/v1/certificatesigningrequests'
const DEPLOYMENTS = '/apis/apps/v1/deployments'
const CRONJOBS = '/apis/batch/v1/cronjobs'
const BY_IP = '--kubelet-preferred-address-types=InternalIP,Hostname'

const key = opensslKey()
const newCa = (name) => opensslCertificate({ subject: `/CN=${name}`, extensions: CA_EXTENSIONS, days: 3650 })
const kubeletCa = newCa('kubelet-ca')
const leaf = (issuer, { sans = 'IP:127.0.0.1', days = 30 } = {}) =>
  opensslCertificate({ subject: '/CN=node', issuer, key, days, extensions: [`subjectAltName=${sans}`] }).pem
const good = leaf(kubeletCa)

const ageing = (ca) => datedCertificate(ca, { daysLeft: 20, keyPem: key }).pem

function nodeAt(name, port, addresses = { InternalIP: '127.0.0.1' }) {
  const node = nodeObject(name, addresses)
  return { ...node, status: { ...node.status, daemonEndpoints: { kubeletEndpoint: { Port: port } } } }
}

/** The port of a kubelet that serves `cert`, or without one hangs up. It refuses a client that sends SNI. */
async function kubelet(cert) {
  const SNICallback = (_name, done) => done(new Error('SNI was sent'))
  const server = cert ? createServer({ cert, key, SNICallback }) : createTcpServer((socket) => socket.destroy())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return server.address().port
}

const nodesServing = (certificates) =>
  Promise.all(Object.entries(certificates).map(async ([name, cert]) => nodeAt(name, await kubelet(cert))))

const apiServerPod = (nodeName, ...flags) => ({
  metadata: { name: `kube-apiserver-${nodeName}` },
  spec: { nodeName, containers: [{ name: 'kube-apiserver', command: ['kube-apiserver', ...flags] }] },
})

function kubeadmConfig(extraArgs, extraVolumes) {
  const config = {
    apiVersion: 'kubeadm.k8s.io/v1beta4',
    kind: 'ClusterConfiguration',
    apiServer: { extraArgs, extraVolumes },
  }
  return { metadata: { name: 'kubeadm-config' }, data: { ClusterConfiguration: stringify(config) } }
}

function metricsServer(...args) {
  const containers = [{ name: 'metrics-server', image: 'registry.example/metrics-server:v0.8.0', args }]
  const metadata = { name: 'metrics-server', namespace: 'kube-system', labels: { 'k8s-app': 'metrics-server' } }
  return { metadata, spec: { template: { spec: { containers } } } }
}

/** A kubeadm cluster that verifies. `routes` holds a list, an object, or a status to refuse with. */
async function audited(nodes, changes = {}, certlet = cli()) {
  const routes = {
    [`${SYSTEM}/pods`]: [apiServerPod('cp-1', BY_IP, `--${FLAG}=/ca.crt`)],
    [BUNDLE]: { metadata: { name: 'kubelet-ca' }, data: { 'kubelet-ca.crt': kubeletCa.pem } },
    [KUBEADM]: kubeadmConfig([{ name: FLAG, value: '/ca.crt' }]),
    [REQUESTS]: [],
    [DEPLOYMENTS]: [],
    [CRONJOBS]: [],
    ...changes,
  }
  const intercept = ({ path }) => {
    const route = routes[path] ?? (path === '/api/v1/nodes' ? undefined : routes.otherwise)
    if (typeof route === 'number') return failure(route)
    return route && { body: Array.isArray(route) ? { items: route } : route }
  }
  const api = await startApiServer({ nodes, intercept })
  const line = `doctor --kubeconfig ${api.kubeconfig()}`
  return { api, routes, certlet, doctor: () => certlet.json(line), shown: () => certlet.run(line) }
}

const findingsOf = ({ findings }) =>
  Object.fromEntries(findings.map(({ code, subjects }) => [code, subjects.map(({ name }) => name)]))
const checksThatAre = (wanted, { notes }) => notes.filter(({ status }) => status === wanted).map(({ check }) => check)

test('a cluster that verifies has no findings, and nothing is written', async () => {
  const { certlet, doctor } = await audited(await nodesServing({ a: good }))
  const report = await doctor()
  expect(report).toMatchObject({ exitCode: 0, judgedAgainst: 'configmap', examined: 1, findings: [] })
  expect(checksThatAre('advice', report)).toEqual(['renewal', 'cluster-renewal'])
  expect(checksThatAre('absent', report)).toEqual(['metrics-server', 'folder'])
  expect(checksThatAre('unchecked', report)).toEqual([])
  expect(snapshot(certlet.dir)).toEqual({})
})

test('a renewer is judged by its Lease', async () => {
  const LEASES = '/apis/coordination.k8s.io/v1/leases'
  const metadata = { namespace: 'certlet-renewer', name: 'certlet-renewer' }
  const containers = [{ image: 'node:24' }]
  const deployments = [{ metadata, spec: { template: { spec: { containers } } } }]
  const { doctor, routes } = await audited(await nodesServing({ a: good }), { [DEPLOYMENTS]: deployments })
  const lease = (values, renewTime = new Date().toISOString()) => {
    const annotations = Object.fromEntries(Object.entries(values).map(([name, value]) => [`certlet.io/${name}`, value]))
    return [
      { metadata: { ...metadata, annotations }, spec: { holderIdentity: 'a', leaseDurationSeconds: 15, renewTime } },
    ]
  }
  const kubeletConfig = (isOn) => {
    const kubelet = `kind: KubeletConfiguration\nserverTLSBootstrap: ${isOn}\n`
    routes[`${SYSTEM}/configmaps/kubelet-config`] = { metadata: { name: 'kubelet-config' }, data: { kubelet } }
  }
  kubeletConfig(false)
  routes[LEASES] = lease({})
  expect(findingsOf(await doctor())).toEqual({ 'new-nodes-self-sign': [] })
  kubeletConfig(true)
  const cases = [
    [lease({ version: '1' }), [], ['ok']],
    [lease({ paused: 'overlap' }), [], ['advice']],
    [lease({ failures: '2', error: 'busy' }), [], ['advice']],
    [lease({ failures: '3', error: 'busy', overdue: 'loopback' }), ['renewer-failing', 'renewer-needs-operator'], []],
    [lease({}, '2020-01-01T00:00:00Z'), ['renewer-stopped'], []],
    [lease({ 'last-run': '2020-01-01T00:00:00Z' }), ['renewer-stopped'], []],
    [[], ['renewer-stopped'], []],
    [[{ ...lease({})[0], metadata: { ...metadata, namespace: 'tenant' } }], ['renewer-stopped'], ['ok']],
    [lease({ version: '2' }), [], ['unchecked']],
  ]
  for (const [leases, findings, notes] of cases) {
    routes[LEASES] = leases
    const report = await doctor()
    const own = report.notes.filter(({ check }) => check === 'cluster-renewal').map(({ status }) => status)
    expect([Object.keys(findingsOf(report)), own]).toEqual([findings, notes])
  }
})

test("a CronJob or an enabled timer that renews kubeadm's certificates counts", async () => {
  const containers = [{ image: 'registry.example/certlet', args: ['cluster', 'renew', '--if-needed'] }]
  const job = {
    metadata: { namespace: 'ops', name: 'pki' },
    spec: { jobTemplate: { spec: { template: { spec: { containers } } } } },
  }
  const { doctor } = await audited(await nodesServing({ a: good }), { [CRONJOBS]: [job] })
  expect(checksThatAre('ok', await doctor())).toContain('cluster-renewal')

  const units = scratch()
  mkdirSync(join(units, 'timers.target.wants'))
  const line = 'ExecStart=/usr/bin/env certlet cluster renew --if-needed'
  const services = { pki: `[Service]\r\n${line}\r\n`, comment: `# ${line}`, other: 'ExecStart=certlet cluster status' }
  for (const [name, text] of Object.entries(services)) {
    writeFileSync(join(units, `${name}.service`), text)
    writeFileSync(join(units, 'timers.target.wants', `${name}.timer`), '')
  }
  writeFileSync(join(units, 'disabled.service'), line)
  expect(localTimers(units)).toEqual(['pki.timer'])
})

test('each kubelet gets a signer, and one finding at most', async () => {
  const own = newCa('own-ca@1700000000')
  const middle = opensslCertificate({ subject: '/CN=middle', issuer: kubeletCa, extensions: CA_EXTENSIONS })
  const nodes = await nodesServing({
    chained: leaf(middle) + middle.pem,
    own: leaf(own, { sans: 'DNS:own' }) + own.pem,
    cluster: leaf(clusterPki().ca),
    forged: leaf(newCa('kubelet-ca')),
    expired: leaf(kubeletCa, { days: 0 }),
    moved: leaf(kubeletCa, { sans: 'IP:192.0.2.1' }),
    ageing: ageing(kubeletCa),
    closed: undefined,
  })
  const report = await (await audited(nodes)).doctor()
  expect(report.nodes.map(({ name, signer, status }) => `${name} ${signer} ${status}`)).toEqual([
    'chained kubelet-ca ok',
    'own self-signed self-signed',
    'cluster cluster-ca untrusted',
    'forged other untrusted',
    'expired kubelet-ca expired',
    'moved kubelet-ca san-missing',
    'ageing kubelet-ca expiring',
    'closed null unchecked',
  ])
  expect(findingsOf(report)).toEqual({
    'kubelet-self-signed': ['own'],
    'kubelet-untrusted': ['cluster', 'forged'],
    'kubelet-expired': ['expired'],
    'kubelet-san-missing': ['moved'],
    'kubelet-expiring': ['ageing'],
  })
  expect(report).toMatchObject({ exitCode: 1, examined: 7 })
})

test("the API server's order picks the address, and metrics-server's must be covered too", async () => {
  const port = await kubelet(leaf(kubeletCa, { sans: 'DNS:localhost' }))
  const { routes, doctor } = await audited([nodeAt('a', port, { InternalIP: '127.0.0.1', Hostname: 'localhost' })], {
    [`${SYSTEM}/pods`]: [apiServerPod('cp-1', `--${FLAG}`, '/ca.crt')],
  })
  expect(await doctor()).toMatchObject({ exitCode: 0, nodes: [{ dialled: ['localhost'], port }] })
  routes[DEPLOYMENTS] = [metricsServer(BY_IP, `--${FLAG}=/ca.crt`)]
  expect(await doctor()).toMatchObject({ exitCode: 1, nodes: [{ status: 'san-missing', missing: ['127.0.0.1'] }] })
})

test('clients that do not verify and pending requests are findings', async () => {
  const request = (name, conditions) => ({
    metadata: { name },
    spec: { signerName: 'kubernetes.io/kubelet-serving', username: 'system:node:a' },
    status: { conditions },
  })
  const { doctor } = await audited(await nodesServing({ a: good }), {
    [`${SYSTEM}/pods`]: [apiServerPod('cp-1', BY_IP, `--${FLAG}=/ca.crt`), apiServerPod('cp-2', BY_IP)],
    [KUBEADM]: kubeadmConfig([]),
    [DEPLOYMENTS]: [metricsServer(BY_IP, '--kubelet-insecure-tls')],
    [REQUESTS]: [request('csr-1'), request('csr-2', [{ type: 'Denied' }])],
    [CRONJOBS]: [{ metadata: { namespace: 'ops', name: 'certlet-rotate' } }],
  })
  const report = await doctor()
  expect(findingsOf(report)).toEqual({
    'api-server-insecure': ['cp-2'],
    'upgrade-drops-verification': [],
    'metrics-server-insecure': ['kube-system/metrics-server'],
    'csr-pending': ['csr-1'],
    'csr-denied': ['csr-2'],
  })
  expect(checksThatAre('ok', report)).toContain('renewal')
})

test('a ClusterConfiguration that names the bundle, and would not create it at a join, is a finding', async () => {
  const value = '/etc/kubernetes/pki/kubelet-ca.crt'
  const args = [{ name: FLAG, value }]
  const { doctor, routes } = await audited(await nodesServing({ a: good }), { [KUBEADM]: kubeadmConfig(args) })
  expect(findingsOf(await doctor())).toEqual({ 'control-plane-join-hangs': [] })
  routes[KUBEADM] = kubeadmConfig(args, [{ mountPath: value, pathType: 'FileOrCreate' }])
  expect(findingsOf(await doctor())).toEqual({})
})

test("clients that verify by the cluster's CA alone would reject what the kubelet CA signs", async () => {
  const { doctor } = await audited(await nodesServing({ a: good }), {
    [`${SYSTEM}/pods`]: [apiServerPod('cp-1', BY_IP, `--${FLAG}=/ca.crt`, '--client-ca-file=/ca.crt')],
    [DEPLOYMENTS]: [metricsServer(BY_IP)],
  })
  expect(findingsOf(await doctor())).toEqual({ 'client-lacks-kubelet-ca': ['kube-apiserver-cp-1', 'metrics-server'] })
})

test("a managed cluster is judged by its own CA, and its API server's flags are no finding", async () => {
  const nodes = await nodesServing({ a: leaf(clusterPki().ca) })
  const report = await (await audited(nodes, { [`${SYSTEM}/pods`]: [], [BUNDLE]: 404, [KUBEADM]: 404 })).doctor()
  expect(report).toMatchObject({ findings: [], judgedAgainst: 'cluster-ca', nodes: [{ signer: 'cluster-ca' }] })
  expect(checksThatAre('unchecked', report)).toEqual(['api-server'])
})

test('a kubelet CA that is not published yet is not to be made again', async () => {
  const { findings } = await (await audited(await nodesServing({ a: good }), { [BUNDLE]: 404 })).doctor()
  expect(findings).toMatchObject([{ code: 'kubelet-ca-unpublished', fix: expect.not.stringContaining('pki init') }])
})

test('what is forbidden is no finding, not even a signer that may be the kubelet CA', async () => {
  const { routes, doctor } = await audited(await nodesServing({ a: good }), { otherwise: 403 })
  for (const path of Object.keys(routes)) routes[path] = 403
  const report = await doctor()
  expect(report).toMatchObject({ exitCode: 1, findings: [], nodes: [{ signer: 'other', status: 'unchecked' }] })
  expect(checksThatAre('unchecked', report).join(' ')).toBe('bundle api-server upgrade metrics-server kubelets csrs')
})

test('an audit that missed a kubelet fails, and says that it is incomplete', async () => {
  const { shown } = await audited(await nodesServing({ a: good, closed: undefined }))
  const stdout = expect.stringMatching(/The audit is incomplete.* 1 of 2 kubelets examined\.$/)
  expect(await shown()).toMatchObject({ exitCode: 1, stdout })
})

test('it fails if no kubelet could be examined, or the folder that was named is not there', async () => {
  const { certlet, shown } = await audited(await nodesServing({ closed: undefined }))
  expect(await shown()).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('no kubelet could be examined') })
  expect(await certlet.json('doctor --dir missing')).toMatchObject({ exitCode: 2 })
})

test("many nodes with one cause fit on a screen, and a node's text stays text", async () => {
  const port = await kubelet(leaf(undefined))
  const nodes = Array.from({ length: 100 }, (_, index) => nodeAt(index ? `node-${index}` : 'x\x1b[2J', port))
  const { stdout } = await (await audited(nodes)).shown()
  expect(stdout).toContain('x\\x1b[2J, node-1, node-2, node-3, node-4 and 95 more')
  expect(stdout.split('\n').length).toBeLessThan(25)
})

function writeKubernetesFiles(root, files) {
  for (const [name, text] of Object.entries(files)) {
    const path = join(root, 'etc/kubernetes', name)
    mkdirSync(dirname(path), { recursive: true })
    writeFileSync(path, text)
  }
}

test('a folder adds the inventory, a way round a closed port, and the files of control planes', async () => {
  const { nodes, certlet, join: bootstrap } = await cluster(2)
  await Promise.all([bootstrap(nodes[0], '--role control-plane'), bootstrap(nodes[1])])
  const expired = leaf(kubeletCa, { days: 0 })
  writeKubernetesFiles(nodes[0].root, {
    'pki/apiserver.crt': expired,
    'pki/damaged.crt': good.slice(0, 200),
    'tmp/apiserver.crt': expired,
    'admin.conf': `users:\n- user:\n    client-certificate-data: ${base64(ageing(kubeletCa))}\n`,
  })
  const { api, doctor } = await audited(
    [nodeAt('node-1', await kubelet()), nodeAt('new', await kubelet(), { ExternalIP: '127.0.0.1' })],
    {},
    certlet,
  )
  const before = [snapshot(certlet.dir), snapshot(join(nodes[0].root, 'etc')), snapshot(nodes[0].pkiDir)]
  const report = await doctor()
  expect(report.nodes).toMatchObject([{ status: 'ok', signer: 'kubelet-ca' }, { status: 'unchecked' }])
  expect(findingsOf(report)).toEqual({
    'node-not-recorded': ['new'],
    'node-not-in-cluster': ['node-2'],
    'bundle-stale': [],
    'control-plane-cert-expiring': ['node-1:/etc/kubernetes/admin.conf'],
    'control-plane-cert-expired': ['node-1:/etc/kubernetes/pki/apiserver.crt'],
  })
  expect(checksThatAre('unchecked', report)).toEqual(['kubelets', 'control-planes'])
  expect([snapshot(certlet.dir), snapshot(join(nodes[0].root, 'etc')), snapshot(nodes[0].pkiDir)]).toEqual(before)

  const pin = { version: 1, uid: `not-${api.uid}`, apiEndpoint: 'api.example.com', serviceRanges: [] }
  writeFileSync(join(certlet.dir, 'state/cluster.json'), JSON.stringify(pin))
  expect(await doctor()).toMatchObject({ exitCode: 2, error: { code: 'other-cluster' } })
})

function rejectKubelet(api, name) {
  const { intercept } = api
  const rejection = failure(500, 'tls: failed to verify certificate: x509: certificate signed by unknown authority')
  api.intercept = (request) => (request.path.endsWith(`/nodes/${name}/proxy/healthz`) ? rejection : intercept(request))
}

test('an API server that has the flag but rejects a valid kubelet is a finding', async () => {
  const { api, doctor } = await audited(await nodesServing({ a: good }))
  rejectKubelet(api, 'a')
  expect(findingsOf(await doctor())).toEqual({ 'api-server-rejects-kubelet': ['a'] })
})

test('marks what it saw through --kubelet-proxy, and asks the API server about what it could not see', async () => {
  const proxy = await startProxy({ hosts: { 'a.test': '127.0.0.1', 'b.test': '127.0.0.1' } })
  onTestFinished(() => proxy.close())
  const sans = 'DNS:a.test,DNS:b.test'
  const nodes = [
    nodeAt('a', await kubelet(leaf(kubeletCa, { sans })), { Hostname: 'a.test' }),
    nodeAt('b', await kubelet(leaf(newCa('interceptor'), { sans })), { Hostname: 'b.test' }),
    ...(await nodesServing({ c: undefined, d: undefined })),
  ]
  const { api, certlet } = await audited(nodes, { '/api/v1/nodes/c/proxy/healthz': { status: 'ok' } })
  rejectKubelet(api, 'd')
  const report = await certlet.json(`doctor --kubeconfig ${api.kubeconfig()} --kubelet-proxy ${proxy.url}`)
  expect(report.nodes).toMatchObject([
    { status: 'ok', proof: 'proxy' },
    { status: 'untrusted', proof: 'proxy', detail: expect.stringContaining("may be the proxy's own") },
    ...Array(2).fill({ status: 'unchecked', proof: null }),
  ])
  expect(report.findings.find(({ code }) => code === 'kubelet-rejected').subjects).toMatchObject([{ name: 'd' }])
  const note = (wanted) => report.notes.find(({ check }) => check === wanted)
  expect(note('kubelet-proxy').subjects).toMatchObject([{ name: 'a' }, { name: 'b' }])
  expect(note('kubelets-via-api')).toMatchObject({
    message: expect.stringContaining('which verifies them'),
    subjects: [{ name: 'c' }],
  })
})

test('gives up on logins only if none of a full round reached a node', async () => {
  const endpoints = Array.from({ length: 200 }, (_, n) => ({
    spec: checkNode({ name: `n${n}` }),
    addresses: new Map(),
  }))
  const progress = { begin() {}, step() {}, finish() {} }
  const logins = async (up, code = 'unreachable') => {
    // The success comes after every failure that is under way.
    const use = vi.fn(({ name }) => (name === up ? turn({}) : Promise.reject(new CertletError(code, '', ''))))
    const connections = { use, isProxied: async () => false }
    await probeKubelets(endpoints, [], { directProbe: {}, progress, connections })
    return use.mock.calls.length
  }
  for (const code of ['unreachable', 'proxy-unreachable', 'login-refused', 'sudo-denied'])
    expect(await logins(undefined, code), code).toBeLessThan(64)
  expect(await logins(undefined, 'no-handshake')).toBe(200)
  expect(await logins('n5')).toBe(200)
})
