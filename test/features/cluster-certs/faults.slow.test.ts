import { lstatSync, readdirSync, readFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { injectFaults, testUnderFaults } from '../../support/transaction-faults.js'

/** Where a key belongs: kubeadm's and the kubelet's own files, and the pairs that are kept for a rollback. */
const KEY_PLACES = [
  /^etc\/kubernetes\/([\w-]+\.conf|pki\/(etcd\/)?[\w-]+\.key|pki\/certlet\/previous\/[\w.-]+\.pem)$/,
  /^var\/lib\/kubelet\/pki\/(kubelet\.key|kubelet-client-[\d-]+\.pem)$/,
]

function keyFiles(node) {
  const all = ['etc', 'var', 'tmp'].flatMap((top) =>
    readdirSync(node.path(top), { recursive: true }).map((path) => `${top}/${path}`),
  )
  const holdsKey = (path) => lstatSync(path).isFile() && /PRIVATE KEY|client-key-data/.test(readFileSync(path, 'utf8'))
  return all.filter((path) => holdsKey(node.path(path)))
}

/** The certificates that the node's processes use now, by name. A process that is down has none. */
function inUse(node) {
  const pods = node.member.pods.flatMap((pod) => pod.leaves.map((name) => [name, pod.pair(name)?.cert]))
  return [...pods, ['kubelet.conf', node.member.kubeletLogin?.cert]]
}

/** `renewed` are the leaves that the command replaces. */
function sceneOf({ certlet }, node, line, renewed) {
  const onDisk = () => renewed.map((name) => [name, node.member.files.readLeaf(name)?.cert])
  const old = new Map(onDisk())
  const wasReady = node.isReady()
  const ageOf = ([name, pem]) => {
    if (!pem) return 'broken'
    return pem === old.get(name) ? 'old' : 'new'
  }
  const summary = (leaves) => {
    const ages = new Set(leaves.map(ageOf))
    return ages.size === 1 ? [...ages][0] : leaves.map((leaf) => `${leaf[0]} is ${ageOf(leaf)}`).join(', ')
  }
  const running = () => {
    if (!node.isReady()) return wasReady ? 'not Ready' : 'old'
    if (node.apiServer?.isReady() === false) return 'no API'
    return summary(inUse(node).filter(([name]) => renewed.includes(name)))
  }
  return {
    node,
    certlet,
    line,
    isOneWay: !wasReady,
    observe: () => ({ files: summary(onDisk()), running: running() }),
    atEveryStep() {
      expect(onDisk().filter(([, pem]) => !pem)).toEqual([])
      expect(keyFiles(node).filter((path) => lstatSync(node.path(path)).mode & 0o077)).toEqual([])
    },
    afterRun(story) {
      const strays = keyFiles(node).filter((path) => !KEY_PLACES.some((place) => place.test(path)))
      expect(strays, story).toEqual([])
    },
  }
}

const RENEW = 'cluster renew --control-plane node-1'

async function validControlPlane() {
  const cluster = await kubeadmCluster()
  const renewed = cluster.cp.member.leafNames.filter((name) => name !== 'kubelet.conf')
  return sceneOf(cluster, cluster.cp, RENEW, renewed)
}

async function expiredControlPlane() {
  const cluster = await kubeadmCluster()
  await cluster.expire()
  return sceneOf(cluster, cluster.cp, RENEW, cluster.cp.member.leafNames)
}

async function expiredWorker() {
  const cluster = await kubeadmCluster({ workers: 1 })
  await cluster.expire(cluster.worker)
  return sceneOf(cluster, cluster.worker, `${RENEW} --role worker`, ['kubelet.conf'])
}

describe.for([
  ['a valid control plane', validControlPlane],
  ['an expired control plane', expiredControlPlane],
  ["a worker's expired login", expiredWorker],
])('%s', ([, makeScene]) => testUnderFaults(makeScene))

test('certlet is killed with new keys on the node, before its transaction', async () => {
  const { node, certlet, line, observe, afterRun } = await validControlPlane()
  const faults = injectFaults(node)
  const running = certlet.start(line)
  const hasNewKeys = () => keyFiles(node).some((path) => path.includes('/certlet/new-'))
  node.sshd.on('command', (_command, _channel, socket) => {
    if (running.killed || !hasNewKeys()) return
    running.kill('SIGKILL')
    socket.destroy()
  })
  expect((await running).signal).toBe('SIGKILL')
  await faults.scriptsEnded()
  expect(await observe()).toEqual({ files: 'old', running: 'old' })
  await certlet.ok(line)
  expect(await observe()).toEqual({ files: 'new', running: 'new' })
  afterRun()
})
