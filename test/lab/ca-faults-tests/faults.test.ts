import { beforeAll, expect, test } from 'vitest'
import { type OldClients, startOldClients } from '../ca/clients.js'
import { type Cas, casOf, manifestsOf } from '../ca/copies.js'
import { acceptedBy, frontProxyLogin, loginsFrom, presentLogins, whileFilingCsrs } from '../ca/old-logins.js'
import {
  expectClusterOn,
  expectKeysGone,
  fails,
  isVerifiedBy,
  killOnChange,
  ROTATE,
  replacedCas,
  stage,
  succeeds,
  switchOff,
} from '../ca/scenes.js'
import { host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { expectNewPodToRun, expectNodesBack, expectWorking } from '../pki.js'
import { printLogsOnFailure, through } from '../pki-scenes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
// Every command runs on a machine of its own.
const nodes = [host(1), host(2), host(3)]
const [plane, worker, absentee] = nodes
const workers = [worker, absentee]
const BEGIN = `${ROTATE} --ca kubernetes`
let [old, cas]: Cas[] = []
let manifests: string[]
let clients: OldClients

/** No rotation is left, nor anything of the CAs that were dropped. */
async function expectEnded(kept: Cas, dropped: Cas): Promise<void> {
  await expectClusterOn(kept, [plane], workers)
  await expectKeysGone(nodes, dropped, kept)
  await expectNodesBack(nodes, new Date())
  expect([await manifestsOf([plane]), await stage()]).toEqual([manifests, undefined])
}

printLogsOnFailure(nodes)

beforeAll(async () => {
  await expectWorking(plane)
  old = await casOf(plane)
  manifests = await manifestsOf([plane])
  clients = await startOldClients(plane, worker)
})

test('a worker that is off is listed and holds up only --finish; it works when it is back', async () => {
  const switchOn = await switchOff(absentee)
  expect(await fails(BEGIN)).toContain(absentee.name)
  cas = await replacedCas(plane, old, ['kubernetes'])
  await expectClusterOn(cas, [plane], [worker], old)
  expect(await fails(`${ROTATE} --finish`)).toContain(absentee.name)

  await switchOn()
  await expectNodesBack([absentee], new Date())
  await succeeds(BEGIN)
  await expectClusterOn(cas, [plane], workers, old)
})

test('--abort is killed and continued, and the old CA is back with no failed request', async () => {
  const abandoned = await presentLogins(worker)
  await clients.undisturbedBy(async () => {
    await killOnChange(`${ROTATE} --abort`, plane, 'pki/apiserver.crt')
    expect(await stage()).toBe('reverting')
    await succeeds(`${ROTATE} --abort`)
  })
  await expectEnded(old, cas)
  expect(await acceptedBy(plane, abandoned)).toEqual([])
})

test('a rotation is killed in Trust and in Reissue, and continued with no failed request', async () => {
  await clients.undisturbedBy(async () => {
    await killOnChange(BEGIN, plane, 'pki/ca.crt')
    expect(await stage()).toBe('publishing')
    await killOnChange(BEGIN, plane, 'pki/apiserver.crt')
    expect(await stage()).toBe('reissuing')
    await succeeds(BEGIN)
  })
  cas = await replacedCas(plane, old, ['kubernetes'])
  await expectClusterOn(cas, [plane], workers, old)
})

test('--finish is killed in both its passes, and continued with no failed request', async () => {
  await clients.undisturbedBy(async () => {
    await killOnChange(`${ROTATE} --finish`, plane, 'pki/ca.crt')
    expect(await stage()).toBe('retiring')
    expect(await fails(`${ROTATE} --abort`)).toContain('--finish')
    await killOnChange(`${ROTATE} --finish`, plane, 'manifests/kube-controller-manager.yaml')
    await succeeds(`${ROTATE} --finish`)
  })
  await expectEnded(cas, old)
})

test('--compromised revokes the logins of all CAs in one run; a worker that was off is brought back by name', async () => {
  const leaked = { ...(await presentLogins(worker)), 'front proxy': await frontProxyLogin(plane) }
  await kubectl('create', 'clusterrolebinding', 'added-later', '--clusterrole=cluster-admin', '--user=jane')
  expect(await acceptedBy(plane, leaked)).toEqual(Object.keys(leaked))
  const switchOn = await switchOff(absentee)

  const rotate = () => fails(`${ROTATE} --compromised --force`)
  const { result, csrs } = await whileFilingCsrs(plane, leaked.node, worker, rotate)
  expect(result).toContain(absentee.name)
  expect(result).toContain('added-later')
  const replaced = await replacedCas(plane, cas)
  await expectClusterOn(replaced, [plane], [worker])

  await switchOn()
  await succeeds(`cluster renew ${absentee.name} ${through(plane)}`)
  await expectEnded(replaced, cas)
  await expectNewPodToRun('after-theft', absentee)
  expect(await acceptedBy(plane, { ...leaked, ...(await loginsFrom(csrs)) })).toEqual([])
  expect(await isVerifiedBy(old, plane)).toBe(true)
})
