// A fleet that enrolls at once, against a bare HTTPS server. Linux only: bench/run enrollment [NODES AT-A-TIME ROUNDS]
import { spawn } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { request } from 'node:https'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { createSecureContext } from 'node:tls'
import { fileURLToPath } from 'node:url'
import { entry, figure, heading, loadSource, median, peakMegabytes, seconds, time } from './measure.js'

const [NODES = 5000, AT_A_TIME = 100, ROUNDS = 1] = process.argv.slice(2).map(Number)
const here = fileURLToPath(new URL('.', import.meta.url))
const scratch = mkdtempSync(join(tmpdir(), 'certlet-bench-'))
const prepared = join(scratch, 'prepared')
const lines = (path) => readFileSync(path, 'utf8').trim().split('\n')

// Thousands of `token create` runs would take longer than what is measured, so the same code runs in this process.
const MODULES = [
  'features/enrollment/tokens',
  'core/folder/credentials',
  'core/folder/ca-store',
  'lib/x509/keys',
  'lib/x509/request',
  'lib/x509/issue',
]

/** Makes the folder and the peer's certificate, and returns each node's call. */
async function prepare(source) {
  time([process.execPath, entry, 'pki', 'init', '--dir', prepared])
  const [ca, key] = [await source.readSigningCa(prepared), await source.generateKey('p256')]
  const order = { nodeName: 'peer', publicKey: key, names: ['127.0.0.1'], lifetimeMs: 86_400_000 }
  writeFileSync(join(scratch, 'peer.crt'), source.issueLeaf(ca, order).pem)
  writeFileSync(join(scratch, 'peer.key'), source.keyToPem(key))

  const nodes = []
  for (let index = 0; index < NODES; index++) {
    const [name, host] = [`node-${index}`, `${Math.floor(index / 250)}.${(index % 250) + 1}`]
    const { text: token, token: stored } = source.mintToken(name, 86_400_000)
    const claims = { interfaces: [{ address: `10.1.${host}`, device: 'eth0', temporary: false }], dialled: [] }
    const payload = { attestor: 'token', name, request: source.makeRequest(await source.generateKey('p256')), claims }
    const body = JSON.stringify({ payload: JSON.stringify(payload), evidence: { token } })
    // Each from an address of its own, so that the service's limits stay as they are by default.
    nodes.push({ name, stored, body, localAddress: `127.1.${host}`, address: `10.1.${host}` })
  }
  const entries = nodes.map(({ name }) => `  - name: ${name}\n    managedBy: agent\n`)
  writeFileSync(join(prepared, 'certlet.yaml'), `version: 1\nnodes:\n${entries.join('')}`)
  await new source.CredentialLog(prepared).add(nodes.map(({ stored }) => stored))
  return nodes
}

function post(url, secureContext, { body, localAddress }) {
  return new Promise((resolve, reject) => {
    const call = request(url, { method: 'POST', agent: false, secureContext, localAddress }, (response) => {
      text(response).then((answer) => resolve({ status: response.statusCode, answer }), reject)
    })
    call.on('error', reject).end(body)
  }).catch((error) => ({ status: 0, answer: error.message }))
}

/** Starts a server, and sends it every node's call on a new connection. */
async function load(args, nodes) {
  const server = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] })
  const closed = once(server, 'close')
  try {
    const [first] = await Promise.race([once(server.stdout, 'data'), closed])
    const url = `${JSON.parse(String(first).split('\n')[0]).url}/v1/enroll`
    server.stdout.resume()
    const secureContext = createSecureContext({ ca: readFileSync(join(prepared, 'pki/kubelet-ca.crt')) })
    const cpu = () => {
      const fields = readFileSync(`/proc/${server.pid}/stat`, 'utf8').split(') ')[1].split(' ')
      return (Number(fields[11]) + Number(fields[12])) * 10
    }
    const [queue, replies, cpuBefore, started] = [nodes.entries(), [], cpu(), performance.now()]
    const lane = async () => {
      for (const [index, node] of queue) replies[index] = await post(url, secureContext, node)
    }
    await Promise.all(Array.from({ length: AT_A_TIME }, lane))
    const wall = performance.now() - started
    const megabytes = peakMegabytes(server.pid)
    return { wall, cpu: cpu() - cpuBefore, megabytes, replies }
  } finally {
    server.kill()
    await closed
  }
}

/** Nodes without a certificate of the CA, for their own address, that the ledger has too. */
function countLost(dir, nodes, replies) {
  const { publicKey } = new X509Certificate(readFileSync(join(dir, 'pki/kubelet-ca.crt')))
  const ledger = new Set(lines(join(dir, 'state/ledger.jsonl')).map((line) => JSON.parse(line).serial))
  const served = replies.filter(({ status, answer }, index) => {
    if (status !== 200) return false
    const leaf = new X509Certificate(JSON.parse(answer).chain)
    return leaf.verify(publicKey) && leaf.checkIP(nodes[index].address) && ledger.has(leaf.serialNumber)
  })
  return nodes.length - served.length
}

async function round(number, nodes) {
  const bare = await load(
    [join(here, 'peers/https-server.js'), join(scratch, 'peer.crt'), join(scratch, 'peer.key')],
    nodes,
  )
  const failed = bare.replies.find(({ status }) => status !== 200)
  if (failed) throw new Error(`the bare server failed: ${failed.answer}`)
  const dir = join(scratch, `round-${number}`)
  cpSync(prepared, dir, { recursive: true })
  const flags = ['--dir', dir, '--listen', '127.0.0.1:0', '--allow-cidr', '10.1.0.0/16']
  const ours = await load([entry, 'serve', 'enrollment', ...flags], nodes)
  return { bare, ours, lost: countLost(dir, nodes, ours.replies) }
}

heading(`${NODES} enrollments by token, ${AT_A_TIME} at a time`)
try {
  const [nodes, rounds] = [await prepare(await loadSource(MODULES, scratch)), []]
  for (let number = 0; number < ROUNDS; number++) rounds.push(await round(number, nodes))
  const middle = (side, kind) => median(rounds.map((each) => each[side][kind]))
  for (const [side, label] of Object.entries({ bare: 'bare node:https', ours: 'serve enrollment' })) {
    const perSecond = (NODES / middle(side, 'wall')) * 1000
    figure(label, `${perSecond.toFixed(0)} a second, ${seconds(middle(side, 'cpu'))} of CPU`)
  }
  const share = middle('bare', 'wall') / middle('ours', 'wall')
  figure("share of the bare server's rate", `${share.toFixed(2)}×`, { text: '≥ 0.5×', met: share >= 0.5 })
  const lost = rounds.reduce((sum, each) => sum + each.lost, 0)
  figure('lost', `${lost} of ${NODES * ROUNDS}`, { text: '0', met: lost === 0 })
  const peak = Math.max(...rounds.map(({ ours }) => ours.megabytes))
  figure("the service's peak memory", `${peak.toFixed(0)} MB`, { text: '< 300 MB', met: peak < 300 })
} finally {
  rmSync(scratch, { recursive: true, force: true })
}
