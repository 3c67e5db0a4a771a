import { beforeAll, expect, test } from 'vitest'
import { expectAggregatedRequestUnder, startAggregatedApi } from '../ca/aggregated-api.js'
import { keepingQuorum, tokenLogin } from '../ca/clients.js'
import { type Cas, casOf, discoveryHash, manifestsOf } from '../ca/copies.js'
import { acceptedBy, frontProxyLogin, type Login, presentLogins } from '../ca/old-logins.js'
import { expectClusterOn, expectKeysGone, ROTATE, replacedCas, succeeds } from '../ca/scenes.js'
import { type Host, host } from '../hosts.js'
import { joinControlPlane, kubectl } from '../kubernetes.js'
import { expectNewPodToRun, expectNodesBack, expectWorking, PKI } from '../pki.js'
import { complaints, expire, printLogsOnFailure, through } from '../pki-scenes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const planes = [host(1), host(2), host(3)]
const [first, second] = planes
const newcomer = host(4)
let [old, cas]: Cas[] = []
let manifests: string[]
let oldLogins: Record<string, Login>
let client: object

const etcdAcceptsOldLogin = (plane: Host) =>
  first.sh(`curl -fsk -m 10 --cert /run/old-etcd.pem https://${plane.address}:2379/version`).then(Boolean, () => false)

printLogsOnFailure(planes)

beforeAll(async () => {
  for (const plane of planes) await expectWorking(plane)
  old = await casOf(first)
  manifests = await manifestsOf(planes)
  oldLogins = { ...(await presentLogins(second)), 'front proxy': await frontProxyLogin(first) }
  await first.sh(`cat ${PKI}/apiserver-etcd-client.crt ${PKI}/apiserver-etcd-client.key >/run/old-etcd.pem`)
  client = await tokenLogin()
  await startAggregatedApi()
  await expectAggregatedRequestUnder(old, first)
})

test('given one control plane, all three CAs rotate while etcd keeps its quorum and no write fails', async () => {
  await keepingQuorum(planes, client, () => succeeds(ROTATE))
  cas = await replacedCas(first, old)
  await expectClusterOn(cas, planes, [], old)
  for (const plane of planes) {
    await expectAggregatedRequestUnder(cas, plane)
    expect(await acceptedBy(plane, oldLogins)).toEqual(Object.keys(oldLogins))
    expect(await etcdAcceptsOldLogin(plane)).toBe(true)
  }
})

test('--finish does the same, and then every API server and etcd member refuses the old logins', async () => {
  await keepingQuorum(planes, client, () => succeeds(`${ROTATE} --finish`))
  await expectClusterOn(cas, planes, [])
  await expectKeysGone(planes, old, cas)
  expect(await manifestsOf(planes)).toEqual(manifests)
  for (const plane of planes) {
    await expectAggregatedRequestUnder(cas, plane)
    expect(await acceptedBy(plane, oldLogins)).toEqual([])
    expect(await etcdAcceptsOldLogin(plane)).toBe(false)
  }
  expect(await complaints(first)).toEqual([])
})

test('given all three, an extension repairs the cluster once its CAs have expired', async () => {
  const before = await casOf(first)
  await expire(planes, '--cas-in=-3600')
  await succeeds(`cluster ca extend ${through(...planes)}`)
  await expectClusterOn(await replacedCas(first, before, []), planes, [])
  await expectNodesBack(planes, new Date())
})

test('given all three, --compromised revokes every login in one run', async () => {
  const before = await casOf(first)
  const leaked = { ...(await presentLogins(second)), 'front proxy': await frontProxyLogin(first) }
  await succeeds(`cluster ca rotate --compromised ${through(...planes)}`)
  cas = await replacedCas(first, before)
  await expectClusterOn(cas, planes, [])
  await expectKeysGone(planes, before, cas)
  await expectNodesBack(planes, new Date())
  for (const plane of planes) expect(await acceptedBy(plane, leaked)).toEqual([])
})

test('a control plane joins by plain kubeadm, and runs a pod', async () => {
  await joinControlPlane(newcomer, `--discovery-token-ca-cert-hash=${discoveryHash(cas.kubernetes)}`)
  await expectClusterOn(cas, [...planes, newcomer], [])
  await kubectl('taint', 'node', newcomer.name, 'node-role.kubernetes.io/control-plane-')
  await expectNewPodToRun('after-rotation', newcomer)
})
