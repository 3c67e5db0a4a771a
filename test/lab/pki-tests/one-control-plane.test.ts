import { writeFileSync } from 'node:fs'
import { join as joinPath } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { cli, scratch } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { join, kubectl, verdictOn } from '../kubernetes.js'
import {
  expectKubeadmToAgree,
  expectNewPodToRun,
  expectNodesBack,
  expectSoundAndServed,
  expectWorking,
  filesOf,
  KUBELET_LOGIN,
  KUBERNETES,
  leavesOf,
  PKI,
  serialsOf,
  serverPids,
} from '../pki.js'
import {
  certlet,
  changesNamesWithoutOutage,
  clearBackOff,
  complaints,
  expire,
  printLogsOnFailure,
  recovers,
  renewsWithoutOutage,
  survives,
  through,
  withoutOutage,
} from '../pki-scenes.js'
import { FIRST_RENAME, holdAt } from '../steps.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const [plane, worker, newcomer] = [host(1), host(2), host(3)]
const RENEW = `cluster renew ${through(plane)}`
let original: string[]

const loginOf = (node) => node.sh(`openssl x509 -noout -subject -serial -in ${KUBELET_LOGIN}`)
const errorOf = (report) => report.error ?? report.nodes.find(({ error }) => error)?.error

printLogsOnFailure([plane, worker])

test('status lists what openssl finds, and changes nothing', async () => {
  await expectWorking(plane)
  const [files, leaves] = [await filesOf(plane), await leavesOf(plane)]
  original = serialsOf(leaves)
  const { certificates } = await certlet.json(`cluster status ${through(plane)}`)
  const rows = (name) => certificates.filter((row) => row.name === name)
  for (const { name, serial, notAfter } of Object.values(leaves)) {
    const listed = rows(name).map((row) => [row.node, BigInt(`0x${row.serial}`), new Date(row.notAfter), row.status])
    expect(listed, name).toEqual([['n1', BigInt(`0x${serial}`), notAfter, 'ok']])
  }
  expect(['ca', 'etcd-ca', 'front-proxy-ca'].map((name) => rows(name).length)).toEqual([1, 1, 1])
  expect(
    rows('kubelet.conf')
      .map(({ node }) => node)
      .sort(),
  ).toEqual(['n1', 'n2'])
  const ends = certificates.map(({ notAfter }) => notAfter)
  expect(ends).toEqual(ends.toSorted())
  await certlet.ok(`${RENEW} --if-needed`)
  await certlet.ok(`${RENEW} --dry-run`)
  expect(await filesOf(plane)).toBe(files)
})

test.for([
  { input: 'a malformed name', flags: '--add-san bad_name..example', named: /bad_name\.\.example/ },
  { input: 'removing the endpoint', flags: `--remove-san ${plane.address}`, named: /10\.99\.1\.11/ },
  { input: "removing the Service's name", flags: '--remove-san kubernetes.default', named: /kubernetes\.default/ },
  { input: "another CA's key", scene: `cp ${PKI}/etcd/ca.key ${PKI}/ca.key`, named: /ca\.key is not the/ },
  { input: 'an external CA', scene: `rm ${PKI}/ca.key`, named: /apiserver.*admin\.conf/s },
])('$input is refused by name, and nothing changes', async ({ flags, scene, named }) => {
  await plane.sh(`cp -p ${PKI}/ca.key /run/ca.key; ${scene ?? ':'}`)
  onTestFinished(() => plane.sh(`cp -p /run/ca.key ${PKI}/ca.key`))
  const files = await filesOf(plane)
  const report = await certlet.json(`${RENEW} ${flags ?? ''}`.trim())
  expect(report.exitCode).not.toBe(0)
  expect(errorOf(report).message).toMatch(named)
  expect(await filesOf(plane)).toBe(files)
})

test('a renewal fails no request, and restarts neither the API server nor etcd', () =>
  renewsWithoutOutage([plane], worker))

test('a rollback brings the earlier certificates back, in the same way', async () => {
  await withoutOutage([plane], `cluster rollback n1 ${through(plane)}`)
  expect(serialsOf(await expectSoundAndServed(plane))).toEqual(original)
  await expectWorking(plane)
})

test('a name is added and removed with no failed request', () => changesNamesWithoutOutage([plane]))

test('a second certlet is kept out while one is at work', async () => {
  const hold = await holdAt(plane, FIRST_RENAME)
  onTestFinished(hold.release)
  const first = certlet.run(`${RENEW} --if-needed --add-san first.example.com`)
  await hold.reachedBy(first)
  await hold.admitOthers()
  const second = await certlet.json(`${RENEW} --add-san second.example.com --timeout 5s`)
  await hold.release()
  expect((await first).exitCode).toBe(0)
  expect([second.exitCode, errorOf(second).code]).toEqual([1, 'busy'])
  expect((await expectSoundAndServed(plane)).apiserver.profile.names.join()).toMatch(/^(?!.*second).*first/)
})

test('a kubeconfig is made for the admin, or for a user with no rights', async () => {
  const whoAmI = async (...flags) => {
    const path = joinPath(scratch(), 'config')
    const { stdout, stderr, exitCode } = await certlet.run(['cluster', 'kubeconfig', '--control-plane', 'n1', ...flags])
    expect(exitCode, stderr).toBe(0)
    writeFileSync(path, stdout)
    const { username, groups } = JSON.parse(await kubectl(`--kubeconfig=${path}`, 'auth', 'whoami', '-o=json')).status
      .userInfo
    const mayListNodes = await kubectl(`--kubeconfig=${path}`, 'get', 'nodes').then(Boolean, () => false)
    return [username, groups, mayListNodes]
  }
  expect(await whoAmI()).toEqual(['kubernetes-admin', ['kubeadm:cluster-admins', 'system:authenticated'], true])
  expect(await whoAmI('--as', 'jane')).toEqual(['jane', ['system:authenticated'], false])
})

test('with everything expired, status and doctor say so, and how to repair it', async () => {
  await expire([plane, worker])
  await expect(kubectl('get', 'nodes')).rejects.toThrow(/refused/)
  const names = [...Object.keys(await leavesOf(plane)), 'kubelet.conf']
  expect(await complaints(plane)).toEqual(expect.arrayContaining(names.map((name) => `n1 ${name} expired`)))

  const operator = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })
  const { exitCode, stdout } = await operator.run(`doctor ${through(plane)}`)
  expect(exitCode).toBe(1)
  expect(stdout).toMatch(/expired.*certlet cluster renew/s)
})

test('one command brings the expired cluster back', () => recovers([plane], worker, 'after-expiry'))

test('a rollback never puts back an expired certificate', async () => {
  const files = await filesOf(plane)
  const { stdout, stderr } = await certlet.run(`cluster rollback n1 ${through(plane)}`)
  expect(stdout + stderr).toContain('expired')
  expect(await filesOf(plane)).toBe(files)
})

test('a worker whose login alone has expired comes back, and the control plane is left alone', async () => {
  await expire([worker])
  await eventually(() => worker.sh('! systemctl is-active kubelet'), 'the kubelet to give up')
  const [serials, started] = [serialsOf(await leavesOf(plane)), new Date()]
  await certlet.ok(`${RENEW} --if-needed`)
  await expectNodesBack([worker], started)
  await expectNewPodToRun('after-login', worker)
  expect(await loginOf(worker)).toContain('subject=O = system:nodes, CN = system:node:n2\n')
  expect(serialsOf(await leavesOf(plane))).toEqual(serials)
})

test('a login that kubelet.conf embeds is replaced by one that the kubelet rotates', async () => {
  await worker.sh(`data() { openssl $1 -in ${KUBELET_LOGIN} | base64 -w0; }
    sed -i "s|client-certificate: .*|client-certificate-data: $(data x509)|; s|client-key: .*|client-key-data: $(data pkey)|" \\
      ${KUBERNETES}/kubelet.conf`)
  const [login, restarts, started] = [await loginOf(worker), await worker.restarts(), new Date()]
  await certlet.ok(`${RENEW} --if-needed --settle 0`)
  const lines = await worker.sh(`sed -n 's/^ *client-//p' ${KUBERNETES}/kubelet.conf`)
  expect(lines).toBe(`certificate: ${KUBELET_LOGIN}\nkey: ${KUBELET_LOGIN}`)
  expect(await loginOf(worker)).not.toBe(login)
  expect(await worker.restarts()).toBe(restarts + 1)
  await expectNodesBack([worker], started)
})

test("kubeadm's own renewal still works; what it leaves stale is seen, and put into use", async () => {
  await expectKubeadmToAgree(plane)
  await clearBackOff(plane)
  await plane.sh('kubeadm certs renew all')
  const [serials, servers] = [serialsOf(await leavesOf(plane)), await serverPids([plane])]
  await eventually(() => expectSoundAndServed(plane), 'the servers to reload')
  expect((await complaints(plane)).sort()).toEqual(['n1 controller-manager.conf stale', 'n1 scheduler.conf stale'])
  await certlet.ok(`${RENEW} --if-needed`)
  expect(await complaints(plane)).toEqual([])
  expect([serialsOf(await leavesOf(plane)), await serverPids([plane])]).toEqual([serials, servers])
})

test('a worker joins by plain kubeadm', async () => {
  await join(newcomer)
  expect(await verdictOn(newcomer)).toBe('ok')
})

test('certlet is killed while the files are switched', () => survives('certlet', plane, 'files are switched'))
