import { copyFileSync } from 'node:fs'
import { beforeAll, expect, test } from 'vitest'
import { scratch } from '../../support/cli.js'
import { type OldClients, startOldClients } from '../ca/clients.js'
import { type Cas, casOf, discoveryHash, loginOf, manifestsOf } from '../ca/copies.js'
import {
  acceptedBy,
  CSR_OF_ADMIN,
  type Csr,
  csrOfNode,
  fileCsr,
  type Login,
  loginsFrom,
  obtainLogin,
  presentLogins,
  whileFilingCsrs,
} from '../ca/old-logins.js'
import {
  expectClusterOn,
  expectKeysGone,
  fails,
  isVerifiedBy,
  operate,
  ROTATE,
  replacedCas,
  stage,
  succeeds,
} from '../ca/scenes.js'
import { eventually, host } from '../hosts.js'
import { join, kubectl, verdictOn } from '../kubernetes.js'
import { expectNewPodToRun, expectNodesBack, expectWorking, filesOf, serverPids } from '../pki.js'
import { complaints, expire, printLogsOnFailure, through } from '../pki-scenes.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const [plane, worker, newcomer] = [host(1), host(2), host(3)]
const RENEW = `cluster renew ${through(plane)}`
const operator = { KUBECONFIG: `${scratch()}/config` }
let [old, cas]: Cas[] = []
let [manifests, servers]: string[][] = []
let clients: OldClients
let oldLogins: Record<string, Login>
let csrs: Csr[]

printLogsOnFailure([plane, worker])

beforeAll(async () => {
  await expectWorking(plane)
  copyFileSync(process.env.KUBECONFIG, operator.KUBECONFIG)
  old = await casOf(plane)
  manifests = await manifestsOf([plane])
  servers = await serverPids([plane])
  oldLogins = await presentLogins(worker)
  clients = await startOldClients(plane, worker)
})

test('a dry run changes nothing', async () => {
  const files = await filesOf(plane)
  expect(await succeeds(`${ROTATE} --dry-run`)).toMatch(/etcd/)
  expect(await filesOf(plane)).toBe(files)
})

test('everything is reissued from a new CA, and clients that know only the old one have no failed request', async () => {
  await clients.undisturbedBy(() => succeeds(`${ROTATE} --ca kubernetes`))
  cas = await replacedCas(plane, old, ['kubernetes'])
  await expectClusterOn(cas, [plane], [worker], old)
  expect([await isVerifiedBy(old, plane), await isVerifiedBy(cas, plane)]).toEqual([true, true])
  expect(await stage()).toBe('overlap')
})

test('meanwhile the old logins work, and what they obtain by CSR does too', async () => {
  const ofAdmin = await fileCsr(plane, oldLogins['admin.conf'], CSR_OF_ADMIN)
  await ofAdmin.approve()
  oldLogins['by admin.conf'] = await obtainLogin(ofAdmin)
  oldLogins['by node'] = await obtainLogin(await fileCsr(plane, oldLogins.node, csrOfNode(worker)))
  expect(await acceptedBy(plane, oldLogins)).toEqual(Object.keys(oldLogins))
})

test("--finish is refused until the operator's kubeconfig is updated", async () => {
  const files = await filesOf(plane)
  expect(await fails(`${ROTATE} --finish`, operator)).toContain('cluster kubeconfig')
  expect(await filesOf(plane)).toBe(files)
  await succeeds(`cluster kubeconfig --update ${operator.KUBECONFIG} ${through(plane)}`, operator)
})

test('--finish drops the old CA and its key with no failed request, and lists the earlier pod', async () => {
  const unapproved = await fileCsr(plane, oldLogins['admin.conf'], CSR_OF_ADMIN)
  const finish = () => clients.undisturbedBy(() => succeeds(`${ROTATE} --finish`, operator))
  const filing = await whileFilingCsrs(plane, oldLogins.node, worker, finish)
  csrs = filing.csrs
  expect(filing.result).toContain(clients.pod)
  expect(filing.result).toContain(discoveryHash(cas.kubernetes))

  await expectClusterOn(cas, [plane], [worker])
  await expectKeysGone([plane, worker], old, cas)
  await kubectl(`--kubeconfig=${operator.KUBECONFIG}`, 'get', 'nodes')
  expect([unapproved.isFiled, await kubectl('get', 'csr', unapproved.name, '--ignore-not-found')]).toEqual([true, ''])
  expect([await manifestsOf([plane]), await serverPids([plane]), await stage()]).toEqual([
    manifests,
    servers,
    undefined,
  ])
})

test('a kubelet renews its own login, from the new CA', async () => {
  await expire([worker], '--login-due')
  const isRenewed = async () => Date.parse((await loginOf(worker)).validTo) > Date.now() + 300 * 86_400_000
  await eventually(isRenewed, 'the kubelet to renew its login', 120_000, 500)
  expect((await loginOf(worker)).verify(cas.kubernetes.publicKey)).toBe(true)
  await expectNodesBack([worker], new Date())
})

// The controller manager has signed with the new CA by now, so it has seen every CSR that was left.
test('the old logins are refused, and so is all that they obtained, even during --finish', async () => {
  const lastObtained = await loginsFrom(csrs)
  expect(Object.keys(lastObtained)).not.toEqual([])
  expect(await acceptedBy(plane, { ...oldLogins, ...lastObtained })).toEqual([])
})

test('a worker joins by plain kubeadm, with a token from before, and runs a pod', async () => {
  await join(newcomer, `--discovery-token-ca-cert-hash=${discoveryHash(cas.kubernetes)}`)
  expect(await verdictOn(newcomer)).toBe('ok')
  await expectNewPodToRun('after-rotation', newcomer)
  await expectClusterOn(cas, [plane], [worker, newcomer])
})

test('cluster renew keeps the cross-certificate', async () => {
  await clients.undisturbedBy(() => succeeds(RENEW))
  expect(await complaints(plane)).toEqual([])
})

test('doctor notices that kubeadm has dropped it, and cluster renew brings it back', async () => {
  await plane.sh('kubeadm certs renew apiserver')
  await eventually(async () => !(await isVerifiedBy(old, plane)), 'the API server to reload')
  expect((await operate(`doctor ${through(plane)}`, operator)).output).toContain('[cross-certificate-missing]')
  await succeeds(`${RENEW} --if-needed`)
  expect(await isVerifiedBy(old, plane)).toBe(true)
})
