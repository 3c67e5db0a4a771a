// A backlog of CSRs on a real API server, against a bare loop with the same two writes. As root: bench/run signer [CSRS]
import { spawn, spawnSync } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { entry, figure, heading, loadSource, peakMegabytes, ratio, time } from './measure.js'

const COUNT = Number(process.argv[2] ?? 5000)
const NODES = Math.ceil(COUNT / 10)
const STALLED_MS = 120_000
const near = (path) => fileURLToPath(new URL(path, import.meta.url))

if (!process.env.LAB) {
  const inside = ['1', process.execPath, near('signer.js'), String(COUNT)]
  process.exit(spawnSync(near('../test/lab/cluster'), inside, { stdio: 'inherit' }).status ?? 1)
}

const { CSRS, call, each, listCsrs } = await import('./peers/kube-api.js')
const dir = join(process.env.LAB, 'folder')
const modules = ['core/folder/ca-store', 'lib/x509/issue', 'features/signer/backlog', '../test/support/kubelet-csr']
const source = await loadSource(modules, process.env.LAB)
const nodes = Array.from({ length: NODES }, (_, index) => ({
  name: `node-${index}`,
  address: `10.1.${Math.floor(index / 250)}.${(index % 250) + 1}`,
}))
const requests = Array.from({ length: COUNT }, (_, index) => {
  const [node, key] = [nodes[index % NODES], source.newKey()]
  const pem = source.servingRequest(node.name, [node.name, node.address], key)
  return { name: `csr-${index}`, node, key, spec: source.servingSpec(node.name, [], { pem }) }
})

/** It would watch every write, and mark Nodes that have no kubelet at a time of its own choosing. */
function stopControllerManager() {
  time(['on', 'n1', 'rm', '/etc/kubernetes/manifests/kube-controller-manager.yaml'])
  time('kubectl wait --timeout 180s --for delete -n kube-system pod/kube-controller-manager-n1'.split(' '))
}

const file = () =>
  each(requests, source.SIGNING_CONCURRENCY, ({ name, spec }) =>
    call(
      'POST',
      CSRS,
      { metadata: { name }, spec },
      { 'impersonate-user': spec.username, 'impersonate-group': 'system:nodes' },
    ),
  )

// Both sides are timed from the start of their process.
async function runBare() {
  const [{ node, key }] = requests
  const order = { nodeName: node.name, publicKey: key, names: [node.name, node.address], lifetimeMs: 86_400_000 }
  const certificate = join(process.env.LAB, 'peer.crt')
  writeFileSync(certificate, source.issueLeaf(await source.readSigningCa(dir), order).pem)
  const args = [near('peers/csr-loop.js'), certificate, String(source.SIGNING_CONCURRENCY)]
  const started = performance.now()
  const [status] = await once(spawn(process.execPath, args, { stdio: 'inherit' }), 'close')
  if (status !== 0) throw new Error('the bare loop failed')
  return performance.now() - started
}

async function runSigner() {
  const flags = ['--dir', dir, '--kubeconfig', process.env.KUBECONFIG, '--allow-cidr', '10.1.0.0/16']
  const started = performance.now()
  const signer = spawn(process.execPath, [entry, 'serve', 'signer', ...flags], { stdio: ['ignore', 'pipe', 'inherit'] })
  const closed = once(signer, 'close')
  const stalled = setTimeout(() => signer.kill(), STALLED_MS)
  let decisions = 0
  try {
    for await (const line of createInterface(signer.stdout)) {
      const { event, level } = JSON.parse(line)
      if (level !== 'info') console.error(line)
      if (event !== 'decision') continue
      stalled.refresh()
      if (++decisions === COUNT) return { wall: performance.now() - started, megabytes: peakMegabytes(signer.pid) }
    }
    throw new Error(`the signer decided only ${decisions} of ${COUNT}`)
  } finally {
    clearTimeout(stalled)
    signer.stdout.resume()
    signer.kill()
    await closed
  }
}

/** Lost: not approved with the CA's certificate for its own key and address. Twice: in the ledger, and in no CSR. */
async function audit() {
  const { publicKey } = new X509Certificate(readFileSync(join(dir, 'pki/kubelet-ca.crt')))
  const ledger = readFileSync(join(dir, 'state/ledger.jsonl'), 'utf8').trim().split('\n')
  const unclaimed = new Set(ledger.map((line) => JSON.parse(line).serial))
  const statuses = new Map((await listCsrs()).map(({ metadata, status }) => [metadata.name, status]))
  const served = requests.filter(({ name, node, key }) => {
    const { certificate, conditions = [] } = statuses.get(name) ?? {}
    if (!certificate || conditions.map(({ type }) => type).join() !== 'Approved') return false
    const leaf = new X509Certificate(Buffer.from(certificate, 'base64'))
    const sound = leaf.verify(publicKey) && leaf.checkPrivateKey(key) && leaf.checkIP(node.address)
    return sound && unclaimed.delete(leaf.serialNumber)
  })
  return { lost: COUNT - served.length, twice: unclaimed.size }
}

heading(`A backlog of ${COUNT} CSRs from ${NODES} nodes, ${source.SIGNING_CONCURRENCY} at a time`)
time([process.execPath, entry, 'pki', 'init', '--dir', dir])
stopControllerManager()
await each(nodes, source.SIGNING_CONCURRENCY, ({ name, address }) =>
  call('POST', '/api/v1/nodes', { metadata: { name }, status: { addresses: [{ type: 'InternalIP', address }] } }),
)
await file()
const bare = await runBare()
await each(requests, source.SIGNING_CONCURRENCY, ({ name }) => call('DELETE', `${CSRS}/${name}`))
await file()
const { wall, megabytes } = await runSigner()
const { lost, twice } = await audit()
ratio('serve signer / the bare loop', wall, bare, 1.4)
figure('lost', `${lost} of ${COUNT}`, { text: '0', met: lost === 0 })
figure('signed twice', String(twice), { text: '0', met: twice === 0 })
figure("the signer's peak memory", `${megabytes.toFixed(0)} MB`, { text: '< 300 MB', met: megabytes < 300 })
