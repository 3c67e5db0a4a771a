import { X509Certificate } from 'node:crypto'
import { readdirSync, writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { isDeepStrictEqual } from 'node:util'
import { execa } from 'execa'
import { afterEach, beforeAll, expect, onTestFinished, test } from 'vitest'
import { parseDocument } from 'yaml'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { eventually, type Host, host } from '../hosts.js'
import { apiServers, join, joinControlPlane, kubectl, startPod, verdictOn } from '../kubernetes.js'
import { expectRenewed, expectWorking, leavesOf, pidsOf, serverPids } from '../pki.js'
import { whileWriting } from '../writer.js'
import {
  askAgain,
  expiredUntilRenewedTwice,
  killRenewer,
  leafDigests,
  RENEWER,
  renewalOf,
  setValidityPeriod,
} from './renewals.js'
import { digests, mentionsOfCertlet, objects, paths, settings } from './traces.js'

// These tests follow one cluster through its life. They use the Nodes that are there, so a failed join stops no other.
const hosts = [host(1), host(2), host(3), host(4)]
const [plane, worker, newWorker, newPlane] = hosts
const MINUTE = 60_000
const CA = 'pki/kubelet-ca.crt'
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG, HOME: scratch(), CERTLET_SETTLE: undefined } })
let stock: { objects: Record<string, object>; hosts: object[] }

/** The same for each host of a role. Only `kubeadm init` writes super-admin.conf. */
async function stateOf(node: Host) {
  const common = (await paths(node)).filter((path) => !path.endsWith('/super-admin.conf'))
  return { paths: common, ...(await settings(node)) }
}

async function members() {
  const names = (await kubectl('get', 'nodes', '--output=name')).split('\n')
  const nodes = hosts.filter(({ name }) => names.includes(`node/${name}`))
  const isPlane = (node: Host) => node === plane || node === newPlane
  return { nodes, planes: nodes.filter(isPlane), workers: nodes.filter((node) => !isPlane(node)) }
}

const symmetricDifference = (before: string[], after: string[]) => [
  ...before.filter((line) => !after.includes(line)).map((line) => `- ${line}`),
  ...after.filter((line) => !before.includes(line)).map((line) => `+ ${line}`),
]

/** Runs a command, which changes no object and no file, and restarts nothing. */
async function changesNothing(line: string) {
  const ofHost = (node: Host) => Promise.all([paths(node), digests(node), pidsOf(node, 'kube|etcd')])
  const state = async () => {
    const parts = await Promise.all([snapshot(certlet.dir), objects(), ...hosts.map(ofHost)])
    return parts.flatMap((part, index) => Object.entries(part).map((entry) => `${index} ${JSON.stringify(entry)}`))
  }
  // A kubelet's first Lease, a restarted scheduler and the garbage collector all come late.
  const steadyState = async () => {
    const first = await state()
    await sleep(5000)
    return !/certlet-node-[\da-f]/.test(first.join()) && isDeepStrictEqual(first, await state()) && first
  }
  const before = await eventually(steadyState, 'the cluster to be steady', 2 * MINUTE, 1000)
  const report = await certlet.ok(line)
  const changes = async () => symmetricDifference(before, await state())
  await expect.poll(changes, { timeout: 20_000, interval: 1000 }).toEqual([])
  return report
}

/** The CAs that a running API server was told to verify kubelets with. */
async function kubeletCasOf(node: Host): Promise<string[]> {
  const [pid] = await apiServers(node)
  const path = await node.sh(`tr '\\0' '\\n' </proc/${pid}/cmdline | sed -n 's/^--kubelet-certificate-authority=//p'`)
  const pems = path ? (await node.sh(`cat /proc/${pid}/root${path}`)).match(/-+BEGIN[^-]+-+[^-]+-+END[^-]+-+/g) : []
  return pems.map((pem) => new X509Certificate(pem).fingerprint256)
}

async function expectVerified(): Promise<void> {
  const { nodes, planes } = await members()
  for (const server of planes) {
    expect(await kubeletCasOf(server), server.name).toContain(new X509Certificate(certlet.read(CA)).fingerprint256)
    for (const node of nodes) expect(await verdictOn(node, server), `${server.name} to ${node.name}`).toBe('ok')
  }
  for (const { address } of nodes) {
    const checks = ['-CAfile', `${certlet.dir}/${CA}`, '-verify_ip', address, '-verify_return_error', '-x509_strict']
    await execa('openssl', ['s_client', '-connect', `${address}:10250`, ...checks], { stdin: 'ignore' })
  }
}

/** `kubectl logs` works on a new Node, through each of these API servers, within a minute of the Node's creation. */
async function expectLogsSoon(node: Host, servers: Host[]): Promise<void> {
  const creation = () => kubectl('get', 'node', node.name, '--output=jsonpath={.metadata.creationTimestamp}')
  const appeared = Date.parse(await eventually(creation, `the Node ${node.name}`, 3 * MINUTE, 1000))
  await startPod(`on-${node.name}`, node)
  for (const { name, address } of servers) {
    const log = () => kubectl(`--server=https://${address}:6443`, '--request-timeout=5s', 'logs', `on-${node.name}`)
    expect(await eventually(log, `a log from ${node.name} through ${name}`, 2 * MINUTE, 1000)).toMatch(/^started/)
    console.log(`Logs from ${node.name} through ${name}, ${(Date.now() - appeared) / 1000} s after the Node appeared.`)
  }
  expect.soft(Date.now() - appeared).toBeLessThanOrEqual(MINUTE)
}

beforeAll(async () => {
  await execa(fileURLToPath(new URL('../image', import.meta.url)), ['node', plane.name, newPlane.name])
  for (const node of hosts) {
    await node.sh('kill "$(cat /run/sshd.pid)"')
    await eventually(async () => (await node.sh('ss -Hltn sport 22')) === '', `the sshd of ${node.name} to end`)
  }
  await expectWorking(plane)
  await startPod('on-n2', worker)
  await kubectl('wait', '--for=condition=Ready', '--namespace=kube-system', 'pod', '--all')
  await kubectl('wait', '--for=create', '--namespace=kube-node-lease', `lease/${worker.name}`)
  stock = { objects: await objects(), hosts: await Promise.all([plane, worker].map(stateOf)) }
})

afterEach(async ({ task }) => {
  if (task.result?.state !== 'fail') return
  const logs = 'for log in /var/log/pods/certlet-*/*/*.log; do grep -sv api-unreachable $log | tail -n 30; done'
  for (const node of [plane, newPlane]) console.error(await node.sh(logs))
})

test('a dry run shows the plan, and changes nothing', async () => {
  const { steps } = await changesNothing('setup --dry-run --via pod')
  expect(steps.map(({ id }) => id)).toEqual(expect.arrayContaining(['signer', 'kubelets', 'trust', 'renewer']))
  expect(readdirSync(certlet.dir)).toEqual([])
})

test('setup reaches verified kubelets, with the signer and the renewer on the control plane', async () => {
  expect(await kubeletCasOf(plane)).toEqual([])
  await certlet.ok('setup --via pod --yes')
  await expectVerified()
  expect(await kubectl('logs', 'on-n2')).toMatch(/^started/)
  const { items } = JSON.parse(await kubectl('get', 'pods', '--all-namespaces', '--output=json'))
  const services = items
    .filter(({ metadata }) => metadata.namespace.startsWith('certlet-') && metadata.labels['pod-template-hash'])
    .map(({ metadata, spec, status }) => `${metadata.namespace} ${spec.nodeName} ${status.phase}`)
  expect(new Set(services)).toEqual(new Set(['certlet-renewer n1 Running', 'certlet-system n1 Running']))
})

test('a second run changes nothing, and needs no --via', async () => {
  // The renewer reads the nodes when it starts, and the scheduler's leader may still be restarting.
  await expectWorking(plane)
  const nodePods = () => kubectl('get', 'pods', ...RENEWER, '--selector=!pod-template-hash', '--output=name')
  await eventually(async () => (await nodePods()) === '', "the renewer's first run to end", MINUTE, 1000)
  expect((await changesNothing('setup --yes')).steps).toEqual([])
})

test('a worker joins by plain kubeadm', async () => {
  await Promise.all([join(newWorker), expectLogsSoon(newWorker, [plane])])
  await expectVerified()
})

test('a control plane joins by plain kubeadm', async () => {
  await Promise.all([joinControlPlane(newPlane), expectLogsSoon(newPlane, [plane, newPlane])])
  await expectVerified()
})

test('doctor is content; it reports a stopped renewer, which setup starts again', async () => {
  const findings = async () => (await certlet.json('doctor')).findings
  const healthy = await certlet.json('doctor')
  expect.soft([healthy.exitCode, healthy.findings], healthy.stderr).toEqual([0, []])

  const renewer = ['deployment/certlet-renewer', ...RENEWER]
  const count = (field: string) => kubectl('get', ...renewer, `--output=jsonpath={${field}}`)
  const replicas = await count('.spec.replicas')
  onTestFinished(() => kubectl('scale', ...renewer, `--replicas=${replicas}`))
  await kubectl('scale', ...renewer, '--replicas=0')
  const codes = async () => (await findings()).map(({ code }) => code)
  await expect.poll(codes, { timeout: 2 * MINUTE, interval: 3000 }).toContain('renewer-stopped')
  await certlet.ok('setup --yes')
  expect(await count('.status.readyReplicas')).toBe(replicas)
})

/**
 * The operator's last acts. kubeadm dates its certificates back, so these are soon due with almost three minutes left:
 * enough to wait for the lock of a killed renewer.
 */
async function shortenLifetimes(nodes: Host[], planes: Host[]): Promise<void> {
  const config = parseDocument(certlet.read('certlet.yaml'))
  config.set('settings', { ...config.toJS().settings, certificateLifetime: '2m' })
  writeFileSync(`${certlet.dir}/certlet.yaml`, config.toString())
  await certlet.ok('setup --yes')
  await Promise.all(nodes.map(askAgain))
  await setValidityPeriod('3m30s')
  await Promise.all(planes.map((node) => node.sh('kubeadm certs renew all')))
}

test('with no operator, every certificate is renewed twice and no request fails, though the renewer is killed', async () => {
  const { nodes, planes, workers } = await members()
  onTestFinished(async ({ task }) => {
    if (task.result?.state !== 'fail') return
    await setValidityPeriod('8760h0m0s')
    await certlet.ok('cluster renew')
  }, 3 * MINUTE)
  await shortenLifetimes(nodes, planes)
  const processes = () => Promise.all([serverPids(planes), ...workers.map((node) => pidsOf(node, 'kubelet'))])
  const [leaves, pids, short] = await Promise.all([Promise.all(planes.map(leavesOf)), processes(), leafDigests(planes)])

  async function controlPlanesRenewTwice() {
    await renewalOf('some', planes, short, 2 * MINUTE)
    await killRenewer(planes)
    const once = await renewalOf('every', planes, short, 2.5 * MINUTE)
    for (const node of planes) expect(+(await leavesOf(node)).apiserver.notAfter).toBeLessThan(Date.now() + 4 * MINUTE)
    // The second renewal gives a year again, so that the cluster outlives its renewer.
    await setValidityPeriod('8760h0m0s')
    await renewalOf('every', planes, once, 4 * MINUTE)
    for (const node of planes) await expectWorking(node)
  }
  const servingRenewTwice = () => Promise.all(nodes.map((node) => expiredUntilRenewedTwice(node, 6 * MINUTE)))
  const { result, writes, failures } = await whileWriting(
    planes.map(({ address }) => address),
    () => Promise.all([servingRenewTwice(), controlPlanesRenewTwice()]),
  )
  console.log(`${failures.length} of ${writes} writes failed.`)
  expect.soft(failures).toEqual([])
  expect.soft(result[0].flat()).toEqual([])
  expect.soft(await processes()).toEqual(pids)
  for (const [index, node] of planes.entries()) await expectRenewed(node, leaves[index])
  await expectVerified()
})

/** What the joins and these tests have added. */
const NOT_CERTLETS =
  /^(\w*Node \/|Pod .*-n[34]$|Lease (kube-node-lease\/|kube-system\/apiserver-)|ConfigMap default\/writer-)/

test('setup --undo leaves no object and no file', async () => {
  const { nodes, planes } = await members()
  await certlet.ok('setup --undo --yes')
  expect.soft(await mentionsOfCertlet()).toEqual([])

  const now = await objects()
  const isKubeletLogin = ({ spec }) => spec?.signerName === 'kubernetes.io/kube-apiserver-client-kubelet'
  const added = Object.keys(now).filter((name) => !(name in stock.objects) && !isKubeletLogin(now[name]))
  expect.soft(added.filter((name) => !NOT_CERTLETS.test(name))).toEqual([])
  for (const name of Object.keys(stock.objects).filter((name) => /^(ConfigMap|\w*Role|Namespace|Node )/.test(name)))
    expect.soft(now[name], name).toEqual(stock.objects[name])

  for (const node of nodes) {
    expect.soft(await stateOf(node), node.name).toEqual(stock.hosts[planes.includes(node) ? 0 : 1])
    expect.soft((await node.served())?.issuer).toMatch(`CN=${node.name}-ca@`)
    for (const server of planes) expect(await verdictOn(node, server)).toBe('ok')
  }
  expect(certlet.read('pki/kubelet-ca.key')).toContain('PRIVATE KEY')
})
