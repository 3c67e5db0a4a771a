import { createPrivateKey, X509Certificate } from 'node:crypto'
import { expect, onTestFinished, test } from 'vitest'
import { writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { ClientIssuer } from '../../../src/features/enrollment/service/client-issuer.js'
import {
  base64,
  clusterPki,
  failure,
  kubeconfigText,
  signClientRequest,
  startApiServer,
} from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { opensslKey, opensslRequest, skubaCa } from '../../support/openssl.js'

const SUBJECT = '/O=system:nodes/CN=system:node:a'
const key = opensslKey()
const request = opensslRequest(key, SUBJECT)
const order = { name: 'a', request, heldByApplicant: false }
const node = (status) => ({ metadata: { name: 'a' }, status: { conditions: [{ type: 'Ready', status }] } })
const csrCalls = (api) => api.requests.filter(({ path }) => path.includes('certificatesigningrequests'))

async function open(api, options = {}, dir = scratch()) {
  const issuer = await ClientIssuer.open(dir, { kubeconfig: api.kubeconfig(), timeoutMs: 30_000, ...options })
  onTestFinished(() => issuer.client.close())
  return issuer
}

test('files a CSR, approves it, returns what was signed, and deletes it', async () => {
  const api = await startApiServer()
  const grant = await (await open(api)).issue(order)
  const certificate = new X509Certificate(grant.certificate)
  expect(certificate.checkPrivateKey(createPrivateKey(key))).toBe(true)
  expect(certificate.verify(new X509Certificate(grant.clusterCa).publicKey)).toBe(true)
  expect(grant.server).toBe(api.url)
  expect(csrCalls(api).map(({ method }) => method)).toEqual(['POST', 'PUT', 'GET', 'DELETE'])
  expect(csrCalls(api)[0].body.spec).toEqual({
    request: base64(request),
    signerName: 'kubernetes.io/kube-apiserver-client-kubelet',
    usages: ['digital signature', 'client auth'],
  })
  expect(api.objects).toEqual({})
})

test('cluster-info comes before the kubeconfig, and apiServer before both', async () => {
  const { pem } = skubaCa()
  const kubeconfig = kubeconfigText(
    { server: 'https://lb.example:6443', 'certificate-authority-data': base64(pem) },
    {},
  )
  const info = { metadata: { name: 'cluster-info' }, data: { kubeconfig } }
  const api = await startApiServer({ objects: { '/api/v1/namespaces/kube-public/configmaps/cluster-info': info } })
  expect(await (await open(api)).issue(order)).toMatchObject({ server: 'https://lb.example:6443', clusterCa: pem })
  const apiServer = 'https://[2001:db8::1]:443'
  expect(await (await open(api, { apiServer })).issue(order)).toMatchObject({ server: apiServer, clusterCa: pem })
})

test('does not start with another cluster, too few rights, a bad URL or no CA', async () => {
  const [api, dir] = [await startApiServer(), scratch()]
  writeClusterRecord(dir, { uid: 'another', apiEndpoint: '127.0.0.1', serviceRanges: [] })
  await expect(open(api, {}, dir)).rejects.toMatchObject({ code: 'other-cluster', exitCode: 2 })
  for (const apiServer of ['http://192.0.2.1', '192.0.2.1:6443', 'https://me:secret@192.0.2.1', ''])
    await expect(open(api, { apiServer })).rejects.toMatchObject({ code: 'bad-api-server', exitCode: 2 })
  const cluster = { 'certificate-authority-data': null, 'insecure-skip-tls-verify': true }
  await expect(open(api, { kubeconfig: api.kubeconfig({ cluster }) })).rejects.toMatchObject({ code: 'no-cluster-ca' })
  api.allows = ({ verb }) => verb !== 'approve'
  await expect(open(api)).rejects.toThrow(/may not: approve signers kubernetes.io\/kube-apiserver-client-kubelet$/)
})

test('a request for anything but this node is refused before Kubernetes hears of it', async () => {
  const api = await startApiServer()
  const issuer = await open(api)
  const extended = (extension) => opensslRequest(key, SUBJECT, ['-addext', extension])
  for (const [request, cause] of [
    [opensslRequest(key, '/O=system:nodes/CN=system:node:b'), /common name/],
    [opensslRequest(key, `${SUBJECT}/CN=system:node:b`), /name/],
    [opensslRequest(key, '/O=system:masters/CN=system:node:a'), /organisation/],
    [opensslRequest(key, `/O=system:masters${SUBJECT}`), /organisation/],
    [opensslRequest(key, '/CN=system:node:a'), /organisation/],
    [extended('subjectAltName=DNS:a'), /alternative names/],
    [extended('subjectAltName=URI:urn:a'), /alternative names/],
    [extended('basicConstraints=CA:TRUE'), /a CA/],
    [opensslRequest(opensslKey('rsa1024'), SUBJECT), /1024 bits/],
    ['hello', /PEM/],
  ]) {
    const refused = { status: 400, message: expect.stringMatching(cause) }
    await expect(issuer.issue({ ...order, request })).rejects.toMatchObject(refused)
  }
  expect(csrCalls(api)).toEqual([])
})

test("a Ready Node's name goes only to its holder, and to nobody else while the API cannot say", async () => {
  const api = await startApiServer({ nodes: [node('True')] })
  const issuer = await open(api)
  await expect(issuer.issue(order)).rejects.toMatchObject({ status: 409, code: 'node-taken' })
  api.intercept = ({ path }) => (path === '/api/v1/nodes/a' ? failure(500) : undefined)
  await expect(issuer.issue(order)).rejects.toMatchObject({ status: 503 })
  expect(csrCalls(api)).toEqual([])
  await expect(issuer.issue({ ...order, heldByApplicant: true })).resolves.toHaveProperty('certificate')
  Object.assign(api, { nodes: [node('Unknown')], intercept: () => undefined })
  await expect(issuer.issue(order)).resolves.toHaveProperty('certificate')
})

const signed = (...args) => ({ certificate: base64(signClientRequest(...args)) })

test.each([
  [/Failed: no key/, () => ({ conditions: [{ type: 'Failed', status: 'True', message: 'no key' }] })],
  [/another key/, () => signed(opensslRequest(opensslKey(), SUBJECT))],
  [/subject is .*masters/, () => signed(opensslRequest(key, '/O=system:masters/CN=system:node:a'))],
  [/no certificate in it/, () => ({ certificate: base64('hello') })],
])('a bad answer of the signer is not passed on, and the CSR is deleted: %s', async (cause, sign) => {
  const api = await startApiServer({ sign })
  const refused = { status: 503, message: expect.stringMatching(cause) }
  await expect((await open(api)).issue(order)).rejects.toMatchObject(refused)
  expect(api.objects).toEqual({})
})

/** Changes the stored CSR just before certlet's approval arrives. */
function overtake(api, change) {
  api.intercept = ({ path }) => {
    if (!path.endsWith('/approval')) return
    const [csr] = Object.values(api.objects)
    csr.metadata.resourceVersion = 'later'
    change(csr)
  }
}

test('another approver may come first', async () => {
  const api = await startApiServer()
  const status = { conditions: [{ type: 'Approved', status: 'True' }], ...signed(request) }
  overtake(api, (csr) => Object.assign(csr, { status }))
  expect((await (await open(api)).issue(order)).clusterCa).toBe(clusterPki().ca.pem)
  expect(csrCalls(api).filter(({ method }) => method === 'PUT')).toHaveLength(1)
})

test('another CSR that has taken the name is neither approved nor deleted', async () => {
  const api = await startApiServer()
  overtake(api, (csr) => Object.assign(csr.metadata, { uid: 'another' }))
  await expect((await open(api)).issue(order)).rejects.toMatchObject({ status: 503, code: 'csr-deleted' })
  expect(Object.values(api.objects).map(({ status }) => status)).toEqual([undefined])
})
