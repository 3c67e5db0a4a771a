import { createPrivateKey, generateKeyPairSync, X509Certificate } from 'node:crypto'
import { lstatSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import {
  formatCaRecord,
  keptCertificatePath,
  keptFolderOf,
  keptKeyPath,
  recordPathOf,
} from '../../../src/features/cluster-certs/ca/record.js'
import { certificateFromDer } from '../../../src/lib/x509/certificate.js'
import { crossSign, makeCa } from '../../../src/lib/x509/issue.js'
import { keyToPem } from '../../../src/lib/x509/keys.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { injectFaults, testUnderFaults } from '../../support/transaction-faults.js'

const PKI = '/etc/kubernetes/pki'

/** Where a key belongs: kubeadm's and the kubelet's own files, and those that are kept for a rollback or a rotation. */
const KEY_PLACES = [
  /^etc\/kubernetes\/([\w-]+\.conf|pki\/(etcd\/)?[\w-]+\.key|pki\/certlet\/previous\/[\w.-]+\.pem)$/,
  /^etc\/kubernetes\/pki\/certlet\/ca\/[0-9a-f]+\.key$/,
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

/** Gives a control plane the record and the kept files of a rotation in `overlap`, and changes nothing that is in use. */
function recordRotation(node) {
  const [read, pki] = [(name) => readFileSync(node.path(`${PKI}/${name}`)), { pkiFolder: PKI }]
  const write = (path, text) => writeFileSync(node.path(path), text, { mode: 0o600 })
  const certificate = certificateFromDer(new X509Certificate(read('ca.crt')).raw)
  const old = { certificate, key: createPrivateKey(read('ca.key')) }
  const key = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey
  const to = makeCa(key, { name: 'kubernetes-2' })
  mkdirSync(node.path(keptFolderOf(pki)), { recursive: true })
  for (const ca of [old, { certificate: to, key }]) {
    write(keptCertificatePath(pki, ca.certificate), ca.certificate.pem)
    write(keptKeyPath(pki, ca.certificate), keyToPem(ca.key))
  }
  const cas = [{ name: 'ca', from: certificate, to, fromChain: [], toChain: [crossSign(old, to)] }]
  const rotation = { stage: 'overlap', path: 'cross-signed', began: new Date().toISOString(), cas }
  write(recordPathOf(pki), formatCaRecord({ sequence: 1, rotation, changes: [] }))
}

/** One transaction changes ca.crt, ca.key, a manifest, the kubeconfigs' CAs and the leaves. */
async function controlPlaneBehindRotation() {
  const cluster = await kubeadmCluster()
  const { cp } = cluster
  recordRotation(cp)
  const scene = sceneOf(cluster, cp, RENEW, cp.member.leafNames)
  const read = (path) => readFileSync(cp.path(`${PKI}/${path}`), 'utf8')
  const caFiles = () => ['ca.crt', 'ca.key', '../manifests/kube-controller-manager.yaml', '../kubelet.conf'].map(read)
  const [before, rootCas] = [caFiles(), cp.controllerManager.rootCas]
  const agreed = (age, changes) => (changes.every((is) => is === (age === 'new')) ? age : `${age}, CAs: ${changes}`)
  return {
    ...scene,
    observe() {
      const { files, running } = scene.observe()
      const changes = caFiles().map((text, index) => text !== before[index])
      return { files: agreed(files, changes), running: agreed(running, [cp.controllerManager.rootCas !== rootCas]) }
    },
    atEveryStep() {
      scene.atEveryStep()
      expect(new X509Certificate(read('ca.crt')).checkPrivateKey(createPrivateKey(read('ca.key')))).toBe(true)
    },
  }
}

describe.for([
  ['a control plane that is behind a rotation', controlPlaneBehindRotation],
  // The scene above replaces the same leaves by the same command, so only the exhaustive run spends time on this one.
  ...(process.env.CERTLET_FAULTS === 'all' ? [['a valid control plane', validControlPlane] as const] : []),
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
