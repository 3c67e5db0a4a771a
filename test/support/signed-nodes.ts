import { createPrivateKey, createPublicKey } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { connect, createServer as createTcpServer } from 'node:net'
import { join } from 'node:path'
import { createServer } from 'node:tls'
import { onTestFinished } from 'vitest'
import { stringify } from 'yaml'
import { openContext } from '../../src/core/context/context.js'
import { DAY } from '../../src/lib/duration.js'
import { parseCertificates } from '../../src/lib/x509/certificate.js'
import { issueLeaf } from '../../src/lib/x509/issue.js'
import { nodeObject } from './api-server.js'
import { newKey } from './kubelet-csr.js'

const privateKey = newKey()
const publicKey = createPublicKey(privateKey)
const key = privateKey.export({ type: 'pkcs8', format: 'pem' })
// A fatal internal_error: the answer of a kubelet that has no certificate.
const ALERT = Buffer.from([21, 3, 3, 0, 2, 2, 80])
export const QUIET = { begin() {}, step() {}, finish() {}, warn() {} }

export const caOf = (certlet) => ({ pem: certlet.read('pki/kubelet-ca.crt'), key: certlet.read('pki/kubelet-ca.key') })

/** A certificate as the signer issues it, `used` days into its 100. */
export function signedLeaf(ca, nodeName, { used = 0, names = ['127.0.0.1'] } = {}) {
  const issuer = { certificate: parseCertificates(ca.pem)[0], key: createPrivateKey(ca.key) }
  const now = new Date(Date.now() - used * DAY)
  return issueLeaf(issuer, { nodeName, publicKey, names, lifetimeMs: 100 * DAY, now }).pem
}

async function listening(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return server.address().port
}

export const hangingUp = () => listening(createTcpServer((socket) => socket.destroy()))

/** A client socket holds the port, so no server can take it. certlet retries a hang-up for seconds, but not a refusal. */
async function refusingPort() {
  const holder = connect({ host: '127.0.0.1', localAddress: '127.0.0.1', port: await listening(createTcpServer()) })
  await once(holder, 'connect')
  onTestFinished(() => void holder.destroy())
  return holder.localPort
}

/** A Node on loopback whose kubelet serves `cert`, or has none yet. */
export async function kubeletNode(name, cert) {
  const refuse = (socket) => socket.on('error', () => {}).once('data', () => socket.end(ALERT))
  const server = cert ? createServer({ cert, key }) : createTcpServer(refuse)
  const port = await listening(server)
  const node = nodeObject(name, { InternalIP: '127.0.0.1' })
  node.status.daemonEndpoints = { kubeletEndpoint: { Port: port } }
  return { name, port, node, serve: (next) => server.setSecureContext({ cert: next, key }) }
}

/** Records these kubelets as managed by the signer. SSH to them fails. Unrecorded Nodes are probed at `kubeletPort`. */
export async function recordSigned(certlet, kubelets, kubeletPort = undefined) {
  const nodes = []
  for (const { name, port, entry } of kubelets)
    nodes.push({
      name,
      target: '127.0.0.1',
      port: await refusingPort(),
      kubeletPort: port,
      managedBy: 'signer',
      ...entry,
    })
  const settings = { kubeletPort: kubeletPort ?? (await hangingUp()) }
  writeFileSync(join(certlet.dir, 'certlet.yaml'), stringify({ version: 1, settings, nodes }))
}

export function putRequest(api, name, node, { age = 0, type, reason, message } = {}) {
  api.objects[`/apis/certificates.k8s.io/v1/certificatesigningrequests/${name}`] = {
    metadata: { name, creationTimestamp: new Date(Date.now() - age * 1000).toISOString() },
    spec: { signerName: 'kubernetes.io/kubelet-serving', username: `system:node:${node}` },
    status: { conditions: type && [{ type, reason, message }], certificate: type === 'Approved' ? 'eA==' : undefined },
  }
}

export function putLease(api, caPem, age = 0) {
  const annotations = { 'certlet.io/ca': parseCertificates(caPem)[0].fingerprint }
  api.objects['/apis/coordination.k8s.io/v1/namespaces/certlet-system/leases/certlet-signer'] = {
    metadata: { name: 'certlet-signer', namespace: 'certlet-system', annotations },
    spec: {
      holderIdentity: 'a',
      leaseDurationSeconds: 600,
      renewTime: new Date(Date.now() - age * 1000).toISOString(),
    },
  }
}

/** Runs an operation in this process, with a Context for this folder and API server. */
export function inContext({ dir }, api, work, options = {}) {
  const kube = { kubeconfig: api.kubeconfig(), timeoutMs: 60_000 }
  const interrupt = new AbortController().signal
  return openContext({ dir, timeoutMs: 60_000, kube, askCluster: true, interrupt, progress: QUIET, ...options }, work)
}
