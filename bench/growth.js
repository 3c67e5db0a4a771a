// Whether a command grows faster than its job, on sandbox nodes. Linux only: bench/run growth [NODES]
import { once } from 'node:events'
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Sandbox } from '../dist/sandbox.js'
import { fillApi, PODS_PER_NODE } from './growth/api.js'
import { figure, heading, ratio, runCertlet, seconds } from './measure.js'

const USUAL = Number(process.argv[2] ?? 15)
const FACTOR = 10
/** An import logs in nowhere, so it takes a far larger inventory to outweigh certlet's start. */
const IMPORTED = 500
// With the default of 15 s, the waiting alone would take minutes at either size.
const NO_SETTLING = '--settle 0'
const PASSPHRASE = { CERTLET_BACKUP_PASSPHRASE: 'a passphrase for the benchmark' }

// Hundreds of nodes on one disk would measure that disk's syncs.
if (existsSync('/dev/shm')) process.env.TMPDIR ??= '/dev/shm'

/** Grants every tunnel, and connects to nothing. */
async function startProxy() {
  const proxy = createServer().on('connect', (_, socket) => socket.on('error', () => {}).end('HTTP/1.1 200 OK\r\n\r\n'))
  await once(proxy.listen(0, '127.0.0.1').unref(), 'listening')
  return `http://127.0.0.1:${proxy.address().port}`
}

/** A folder with the sandbox's nodes, each with a certificate. */
async function prepare({ home, nodes }, certlet) {
  await certlet('pki init')
  const config = join(home, 'certlet.yaml')
  const entries = nodes.map(({ name, kubeletPort }, index) => {
    return `  - { name: ${name}, kubeletPort: ${kubeletPort}, role: ${index === 0 ? 'control-plane' : 'worker'} }\n`
  })
  writeFileSync(config, readFileSync(config, 'utf8').replace(/^nodes:.*\n/m, `nodes:\n${entries.join('')}`))
  for (const { units } of nodes) units.addRuntime('containerd')
  await certlet(`certs rotate --max-unavailable 32 ${NO_SETTLING}`)
}

/** The cost of each command, by its label. */
async function measureCluster(count, proxy) {
  const sandbox = await Sandbox.start(count, { controlPlanes: 1 })
  try {
    const env = { KUBECONFIG: sandbox.nodes[0].machine.path('etc/kubernetes/admin.conf'), ...PASSPHRASE }
    const certlet = (line, status = 0) => runCertlet(sandbox.home, line, { env, status })
    const costs = new Map()
    const time = async (line, { label = line, status } = {}) => costs.set(label, await certlet(line, status))
    fillApi(sandbox)
    await prepare(sandbox, certlet)
    await time('cluster status')
    await time('cluster renew')
    await sandbox.cluster.expire()
    await time('cluster renew', { label: 'cluster renew, all expired' })
    // It finds that the API server does not verify kubelets.
    await time('doctor', { status: 1 })
    await time(`pki rotate ${NO_SETTLING}`)
    await time('pki backup backup.age', { label: 'pki backup' })
    await certlet(`proxy set --https-proxy ${proxy}`)
    await time(`proxy apply ${NO_SETTLING}`)
    await certlet(`cluster ca extend ${NO_SETTLING}`)
    // Every pod is from before the extension.
    await time('cluster status', { label: 'cluster status, after a change of CA', status: 1 })
    return costs
  } finally {
    await sandbox.close()
  }
}

async function measureImport(count) {
  const home = mkdtempSync(join(tmpdir(), 'certlet-growth-'))
  const importHosts = (hosts, flags = '') => {
    writeFileSync(join(home, 'hosts.ini'), ['[kube_node]', ...hosts].join('\n'))
    return runCertlet(home, `node import hosts.ini${flags}`)
  }
  try {
    const hosts = Array.from({ length: count }, (_, n) => `worker-${n} ansible_host=198.18.${n >> 8}.${n & 255}`)
    await runCertlet(home, 'pki init')
    return new Map([
      ['node import', await importHosts(hosts)],
      ['node import, again', await importHosts(hosts)],
      ['node import --prune, of half', await importHosts(hosts.slice(count / 2), ' --prune')],
    ])
  } finally {
    rmSync(home, { recursive: true, force: true })
  }
}

async function compare(count, measure) {
  const [small, large] = [await measure(count), await measure(FACTOR * count)]
  for (const [label, usual] of small) {
    const { wall, cpu, megabytes } = large.get(label)
    ratio(label, wall, usual.wall, FACTOR)
    figure(
      "  certlet's own CPU time, and memory",
      `${seconds(cpu)} / ${seconds(usual.cpu)}, ${megabytes.toFixed(0)} MB`,
    )
  }
}

heading(`${FACTOR * USUAL} sandbox nodes against ${USUAL}, with ${PODS_PER_NODE} pods each`)
console.log(`  Default settings, except where a line shows ${NO_SETTLING}.`)
const proxy = await startProxy()
await compare(USUAL, (count) => measureCluster(count, proxy))
heading(`An Ansible inventory of ${FACTOR * IMPORTED} hosts against ${IMPORTED}`)
await compare(IMPORTED, measureImport)
