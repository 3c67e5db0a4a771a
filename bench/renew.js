// `cluster renew` and `cluster status` beside kubeadm's own way, on real clusters. As root: bench/run renew [CONTROL_PLANES…]
import { execFile, spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { whileWriting } from '../test/lab/writer.js'
import { entry, figure, heading, interleaved, ratio, seconds, time } from './measure.js'

const STATUS_ROUNDS = 5
// A failure may show only after a command has ended.
const AFTERMATH_MS = 3000

const near = (path) => fileURLToPath(new URL(path, import.meta.url))
const { LAB, LAB_CONTROL_PLANES } = process.env

/** A new cluster for each size, with one worker. */
function runInLab(size) {
  const env = { ...process.env, LAB_CONTROL_PLANES: size, LAB_QUICK_RESTARTS: '' }
  const inside = [String(Number(size) + 1), process.execPath, near('renew.js')]
  return spawnSync(near('../test/lab/cluster'), inside, { stdio: 'inherit', env }).status === 0
}

if (!LAB) {
  const sizes = process.argv.length > 2 ? process.argv.slice(2) : ['1', '3']
  process.exit(sizes.map(runInLab).every(Boolean) ? 0 : 1)
}

const lines = readFileSync(join(LAB, 'nodes'), 'utf8').split('\n').slice(0, Number(LAB_CONTROL_PLANES))
const [names, addresses] = [0, 1].map((column) => lines.map((line) => line.split(' ')[column]))
const certlet = (verb) => [process.execPath, entry, 'cluster', verb, '--control-plane', names[0]]
const awaitStaticPods = () =>
  time('kubectl wait --timeout 180s --for condition=Ready -n kube-system pod --all'.split(' '))

async function renewWith([command, ...args]) {
  awaitStaticPods()
  const { result, ...writer } = await whileWriting(addresses, async () => {
    const started = performance.now()
    await promisify(execFile)(command, args, { cwd: LAB })
    const wall = performance.now() - started
    await sleep(AFTERMATH_MS)
    return wall
  })
  return { wall: result, ...writer }
}

const outage = ({ outageMs, failures, writes }) => `${seconds(outageMs)} (${failures.length} of ${writes} failed)`

heading(`${names.length} control plane${names.length > 1 ? 's' : ''} and a worker`)
awaitStaticPods()
const checkExpiration = [
  'sh',
  '-c',
  'printf "%s\\n" "$@" | xargs -P 0 -I{} ssh -n {} kubeadm certs check-expiration',
  'sh',
]
const [status, check] = interleaved([certlet('status'), [...checkExpiration, ...names]], STATUS_ROUNDS, { cwd: LAB })
ratio('cluster status / check-expiration', status.wall, check.wall)

// Once each: a renewal is a yearly event, and a second within ten minutes would meet the kubelet's back-off.
const ours = await renewWith(certlet('renew'))
const theirs = await renewWith([near('peers/kubeadm-renew'), ...names])
ratio('cluster renew / kubeadm-renew', ours.wall, theirs.wall, 0.2)
figure('longest outage, cluster renew', outage(ours), { text: '0', met: ours.failures.length === 0 })
figure('longest outage, kubeadm-renew', outage(theirs))
