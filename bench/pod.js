// Commands by `--via pod` beside the same commands over SSH, on a real cluster. As root: bench/run pod
import { spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { entry, heading, interleaved, ratio, time } from './measure.js'

const ROUNDS = 3
// A kubelet that has just started marks its pods unready within this time.
const KUBELET_START_MS = 10_000

const near = (path) => fileURLToPath(new URL(path, import.meta.url))
const { LAB } = process.env

if (!LAB) {
  const env = { ...process.env, LAB_QUICK_RESTARTS: '' }
  const inside = ['2', process.execPath, near('pod.js')]
  process.exit(spawnSync(near('../test/lab/cluster'), inside, { stdio: 'inherit', env }).status ?? 1)
}

const certlet = (line) => [process.execPath, entry, ...line.split(' '), '--dir', join(LAB, 'cluster')]
const bothWays = (line) => [certlet(`${line} --via pod`), certlet(line)]

function compare(label, flags = '') {
  const [pod, ssh] = interleaved(bothWays(label + flags), ROUNDS)
  ratio(`${label}: pod / SSH`, pod.wall, ssh.wall)
}

/** A kubelet's restart clears its back-off, which would delay every renewal but the first. */
async function timeRenewal(command) {
  time('on n1 systemctl restart kubelet'.split(' '))
  await sleep(KUBELET_START_MS)
  time('kubectl wait --timeout 120s --for condition=Ready -n kube-system pod --all'.split(' '))
  return time(command)
}

for (const line of ['pki init', 'node import --from-cluster', 'certs rotate --settle 0']) time(certlet(line))

heading(`A control plane and a worker, median of ${ROUNDS}`)
compare('certs status')
compare('cluster status')
compare('certs rotate', ' --settle 0')
const [byPod, bySsh] = bothWays('cluster renew')
ratio('cluster renew, once: pod / SSH', await timeRenewal(byPod), await timeRenewal(bySsh))
