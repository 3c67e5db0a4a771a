import { setTimeout as sleep } from 'node:timers/promises'
import { beforeAll, expect, test } from 'vitest'
import { startOldClients } from '../ca/clients.js'
import { CA_NAMES, type Cas, casOf, loginOf, manifestsOf } from '../ca/copies.js'
import {
  EXTEND,
  expectClusterOn,
  fails,
  killOnChange,
  ROTATE,
  replacedCas,
  resetConnections,
  succeeds,
} from '../ca/scenes.js'
import { host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { expectNewPodToRun, expectNodesBack, filesOf, pidsOf, serverPids } from '../pki.js'
import { complaints, expire, printLogsOnFailure } from '../pki-scenes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const nodes = [host(1), host(2)]
const [plane, worker] = nodes
const YEAR_MS = 365 * 86_400_000
let ending: Cas
let manifests: string[]

const yearsLeft = ({ validTo }) => Math.round((Date.parse(validTo) - Date.now()) / YEAR_MS)

/** The CAs have their keys and subjects, and the whole cluster is on their new certificates. */
async function expectExtended(years: number[]): Promise<void> {
  const cas = await replacedCas(plane, ending, [])
  expect(CA_NAMES.map((name) => cas[name].subject)).toEqual(CA_NAMES.map((name) => ending[name].subject))
  expect(CA_NAMES.map((name) => yearsLeft(cas[name]))).toEqual(years)
  await expectClusterOn(cas, [plane], [worker])
  for (const node of nodes) expect(yearsLeft(await loginOf(node)), `the login of ${node.name}`).toBe(1)
}

printLogsOnFailure(nodes)

beforeAll(async () => {
  await expire(nodes, '--cas-in=240')
  ending = await casOf(plane)
  manifests = await manifestsOf([plane])
})

test('a CA that ends in minutes is extended with no failed request, and an earlier pod is reported', async () => {
  const clients = await startOldClients(plane, worker)
  const [files, servers] = [await filesOf(plane), await serverPids([plane])]
  await succeeds(`${EXTEND} --dry-run`)
  expect(await filesOf(plane)).toBe(files)

  const output = await clients.undisturbedBy(() => succeeds(`${EXTEND} --ca kubernetes`))
  expect(output).toContain(clients.pod)
  expect(await serverPids([plane])).toEqual(servers)
  await expectExtended([10, 0, 0])
  expect((await complaints(plane)).join('\n')).toMatch(/ stale$/m)
  await kubectl('delete', 'pod', clients.pod, '--now')
})

test('the other two are extended by a run that is killed, and one from another machine', async () => {
  const line = `${EXTEND} --ca etcd --ca front-proxy --lifetime 1825d`
  await killOnChange(line, plane, 'pki/etcd/ca.crt')
  await succeeds(line)
  await expectExtended([10, 5, 5])
  expect(await manifestsOf([plane])).toEqual(manifests)
})

test('past the earlier end, the control plane and the kubelets work on new connections', async () => {
  const processes = () => Promise.all(nodes.map((node) => pidsOf(node, 'kubelet|kube-apiserver|etcd')))
  const before = await processes()
  await sleep(Math.max(0, Date.parse(ending.kubernetes.validTo) + 1000 - Date.now()))
  for (const node of nodes) await resetConnections(node)
  await expectNodesBack(nodes, new Date())
  await expectNewPodToRun('after-the-end', worker)
  expect(await processes()).toEqual(before)
  expect(await complaints(plane)).toEqual([])
})

test('with every CA and certificate expired, a rotation is refused, and an extension repairs the cluster', async () => {
  await expire(nodes, '--cas-in=-3600')
  await expire(nodes)
  await expect(kubectl('get', 'nodes')).rejects.toThrow(/refused|expired/)
  const files = await filesOf(plane)
  expect(await fails(ROTATE)).toContain('cluster ca extend')
  expect(await filesOf(plane)).toBe(files)

  await succeeds(EXTEND)
  await expectExtended([10, 10, 10])
  await expectNodesBack(nodes, new Date())
  await expectNewPodToRun('after-expiry', worker)
})
