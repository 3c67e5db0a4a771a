import { X509Certificate } from 'node:crypto'
import { copyFileSync, mkdirSync, readFileSync, renameSync, rmSync, utimesSync } from 'node:fs'
import { dirname } from 'node:path'
import { expect, test } from 'vitest'
import { inspectPki } from '../../../src/features/cluster-certs/inventory/inspect.js'
import { rowsOf } from '../../../src/features/cluster-certs/inventory/rows.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { connectTo } from '../../support/local-node.js'

const ETC = '/etc/kubernetes'
const PKI = `${ETC}/pki`
const MANIFESTS = `${ETC}/manifests`
const LOGIN = '/var/lib/kubelet/pki/kubelet-client-current.pem'

/** `said` is all that left the node, and `problems` the status of each row that is not ok. */
async function inspect(node, role = 'control-plane') {
  let said = ''
  const intercept = async (script, send) => {
    const result = await send(script)
    said += result.stdout + result.stderr
    return result
  }
  const pki = await inspectPki(await connectTo(node, { intercept }), role)
  const rows = rowsOf(node.name, pki, new Date())
  const problems = Object.fromEntries(rows.filter((row) => row.status !== 'ok').map((row) => [row.name, row.status]))
  const row = (name) => rows.find((one) => one.name === name)
  return { ...pki, rows, row, problems, said, leaf: (name) => pki.leaves.find((one) => one.name === name) }
}

const read = (node, path) => readFileSync(node.path(path), 'utf8')
const edit = (node, path, change) => node.write(path, change(read(node, path)))
const touch = (node, path, seconds = Date.now() / 1000) => utimesSync(node.path(path), seconds, seconds)

function move(node, from, to) {
  mkdirSync(dirname(node.path(to)), { recursive: true })
  renameSync(node.path(from), node.path(to))
}

test('a stock control plane is listed whole, and no secret leaves it', async () => {
  const { cp } = await kubeadmCluster()
  const environment = '    env:\n    - name: HTTPS_PROXY\n      value: http://ops:hunter2@proxy\n    name: etcd'
  edit(cp, `${MANIFESTS}/etcd.yaml`, (text) => text.replace('    name: etcd', environment))
  edit(cp, `${ETC}/super-admin.conf`, (text) => text.replace('https://', 'https://ops:hunter2@'))
  const { rows, problems, leaves, cas, faults, said, leaf } = await inspect(cp)

  expect([problems, faults]).toEqual([{}, []])
  expect([cas.length, leaves.length, rows.length]).toEqual([3, 12, 17])
  for (const { name, chain } of leaves) expect(chain[0].der).toEqual(cp.leaf(name).raw)
  expect(cas.map(({ key }) => key.matches)).toEqual([true, true, true])
  expect(leaf('admin.conf').server).toBe(cp.apiServer.url)
  expect(leaf('kubelet.conf')).toMatchObject({ rotatesItself: true, storage: { certificatePath: LOGIN } })
  expect(said).toContain('HTTPS_PROXY')
  expect(said).not.toMatch(/PRIVATE KEY|LS0tLS1|hunter2/)
})

test("of a worker only the kubelet's login is read, whatever else lies there", async () => {
  const { cp } = await kubeadmCluster()
  await cp.reissue('kubelet.conf', { isEmbedded: true })
  const { rows, cas, components, leaf } = await inspect(cp, 'worker')
  expect(rows.map(({ name }) => name)).toEqual(['ca', 'kubelet.conf', 'kubelet-serving'])
  expect([cas[0].key, components]).toEqual([undefined, []])
  expect(leaf('kubelet.conf')).toMatchObject({ rotatesItself: false, keyMatches: true, storage: { kind: 'embedded' } })

  rmSync(cp.path(`${ETC}/kubelet.conf`))
  expect((await inspect(cp, 'worker')).row('kubelet.conf').detail).toBe(`${ETC}/kubelet.conf is missing`)
  rmSync(cp.path(LOGIN))
  expect((await inspect(cp, 'worker')).leaves).toEqual([])
})

test('a file that was renewed under a process that holds the old one is stale', async () => {
  const { cp } = await kubeadmCluster()
  cp.etcd.reloads = false
  const held = { 'etcd-peer': cp.leaf('etcd-peer'), 'controller-manager.conf': cp.leaf('controller-manager.conf') }
  const mounted = cp.path(`/proc/${cp.controllerManager.pid}/root${ETC}/controller-manager.conf`)
  mkdirSync(dirname(mounted), { recursive: true })
  copyFileSync(cp.path(`${ETC}/controller-manager.conf`), mounted)
  for (const name of ['apiserver', 'scheduler.conf', 'admin.conf', ...Object.keys(held)]) await cp.reissue(name)
  for (const file of ['scheduler.conf', 'admin.conf']) touch(cp, `${ETC}/${file}`)
  // As the kubelet's own rotation leaves it: the file is no newer than its link.
  touch(cp, LOGIN, Date.now() / 1000 - 60)

  const { problems, row } = await inspect(cp)
  expect(problems).toEqual({ 'etcd-peer': 'stale', 'controller-manager.conf': 'stale', 'scheduler.conf': 'stale' })
  for (const [name, certificate] of Object.entries(held)) expect(row(name).inUse.der).toEqual(certificate.raw)

  const login = read(cp, LOGIN)
  rmSync(cp.path(LOGIN))
  cp.write(LOGIN, login)
  expect((await inspect(cp, 'worker')).problems).toEqual({ 'kubelet.conf': 'stale' })
})

test('an expired control plane is found by its manifests, at the paths that the host has', async () => {
  const { cp, expire } = await kubeadmCluster()
  await expire()
  move(cp, PKI, '/srv/pki')
  for (const name of ['kube-apiserver', 'etcd', 'kube-controller-manager']) {
    edit(cp, `${MANIFESTS}/${name}.yaml`, (text) => text.replace(`path: ${PKI}`, 'path: /srv/pki'))
  }
  const { leaves, problems, components, cas, leaf } = await inspect(cp)
  expect(leaves.map(({ name }) => problems[name])).toEqual(Array(12).fill('expired'))
  expect(components.map(({ pid }) => pid)).toEqual(Array(4).fill(undefined))
  expect(leaf('etcd-healthcheck-client').path).toBe('/srv/pki/etcd/healthcheck-client.crt')
  expect(cas[0].key).toEqual({ path: '/srv/pki/ca.key', matches: true })

  move(cp, '/srv/pki', PKI)
  rmSync(cp.path(MANIFESTS), { recursive: true })
  expect((await inspect(cp)).leaves).toHaveLength(12)
})

test('each damaged file is named, and the others are still listed', async () => {
  const { cp } = await kubeadmCluster()
  edit(cp, `${PKI}/front-proxy-client.crt`, (text) => text.slice(0, 200))
  rmSync(cp.path(`${PKI}/apiserver-kubelet-client.key`))
  copyFileSync(cp.path(`${PKI}/etcd/ca.key`), cp.path(`${PKI}/ca.key`))
  cp.write(`${PKI}/front-proxy-ca.crt`, '')
  await cp.reissue('etcd-healthcheck-client', { ca: 'ca' })
  edit(cp, `${ETC}/admin.conf`, (text) => `${text}\n\t{`)
  rmSync(cp.path(`${ETC}/scheduler.conf`))
  copyFileSync(cp.path(`${MANIFESTS}/etcd.yaml`), cp.path(`${MANIFESTS}/backup`))
  edit(cp, `${MANIFESTS}/kube-scheduler.yaml`, (text) => `${text}\n\t{`)
  // None of these three is a fault.
  edit(cp, `${PKI}/apiserver-etcd-client.crt`, (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`)
  copyFileSync(cp.path(`${MANIFESTS}/kube-apiserver.yaml`), cp.path(`${MANIFESTS}/.old`))
  cp.write(`${MANIFESTS}/lb.yaml`, 'metadata: {name: lb}\nspec: {containers: [{ports: [{name: kube-apiserver}]}]}\n')

  const { problems, faults, row } = await inspect(cp)
  expect(problems).toEqual({
    ca: 'key-mismatch',
    'front-proxy-ca': 'unreadable',
    'front-proxy-client': 'unreadable',
    'apiserver-kubelet-client': 'key-mismatch',
    'etcd-healthcheck-client': 'untrusted',
    'admin.conf': 'unreadable',
    'scheduler.conf': 'unreadable',
  })
  expect(row('admin.conf').detail).toMatch(/admin.conf is not valid YAML \(line \d+\)/)
  expect(faults.map(({ message }) => message)).toEqual([
    `the kubelet may run ${MANIFESTS}/backup in place of etcd.yaml`,
    expect.stringMatching(/kube-scheduler.yaml is not valid YAML/),
    `${PKI}/front-proxy-ca.crt is empty`,
  ])
})

test('an external etcd, an external CA and the lack of super-admin.conf are no problem', async () => {
  const { cp } = await kubeadmCluster()
  await Promise.all([cp.etcd.stop(), cp.apiServer.stop()])
  for (const path of [`${MANIFESTS}/etcd.yaml`, `${PKI}/ca.key`, `${ETC}/super-admin.conf`]) rmSync(cp.path(path))
  edit(cp, `${MANIFESTS}/kube-apiserver.yaml`, (text) => text.replace(/(etcd-servers=).*/, '$1https://192.0.2.7:2379'))
  // The unit of a distribution's package, without TLS.
  cp.member.machine.addProcess('etcd', 7001, ['/usr/bin/etcd'], {})
  // A bundle whose second certificate is the one that signs.
  const signer = read(cp, `${PKI}/front-proxy-ca.crt`)
  cp.write(`${PKI}/front-proxy-ca.crt`, read(cp, `${PKI}/ca.crt`) + signer)

  const { problems, leaves, cas, components, faults } = await inspect(cp)
  expect([problems, faults]).toEqual([{ apiserver: 'not-serving' }, []])
  expect(leaves.map(({ name }) => name).filter((name) => /etcd|admin/.test(name))).toEqual([
    'apiserver-etcd-client',
    'admin.conf',
  ])
  expect(components.map(({ name }) => name)).not.toContain('etcd')
  expect(cas[0].key).toBeUndefined()
  expect(cas[2].certificates[0].der).toEqual(new X509Certificate(signer).raw)
})

test("etcd as a unit is found by Kubespray's environment, running or not, and by a configuration file", async () => {
  const { cp } = await kubeadmCluster()
  const { machine } = cp.member
  const ssl = '/etc/ssl/etcd/ssl'
  const { address } = (await inspect(cp)).components.find(({ name }) => name === 'etcd')
  machine.removeProcess('etcd', cp.etcd.pid)
  rmSync(cp.path(`${MANIFESTS}/etcd.yaml`))
  for (const [from, to] of Object.entries({ ca: 'ca', server: 'member-a', 'healthcheck-client': 'admin-a' })) {
    mkdirSync(cp.path(ssl), { recursive: true })
    copyFileSync(cp.path(`${PKI}/etcd/${from}.crt`), cp.path(`${ssl}/${to}.pem`))
    copyFileSync(cp.path(`${PKI}/etcd/${from}.key`), cp.path(`${ssl}/${to}-key.pem`))
  }
  const environment = {
    ETCD_NAME: '',
    ETCD_LISTEN_CLIENT_URLS: `https://192.0.2.1:2379,https://${address}`,
    ETCD_INITIAL_CLUSTER_TOKEN: 'hunter2',
    ETCD_TRUSTED_CA_FILE: `${ssl}/ca.pem`,
    ETCD_CERT_FILE: `${ssl}/member-a.pem`,
    ETCD_KEY_FILE: `${ssl}/member-a-key.pem`,
    ETCD_PEER_CERT_FILE: `${ssl}/member-a.pem`,
    ETCD_PEER_KEY_FILE: `${ssl}/member-a-key.pem`,
    ETCDCTL_CERT: `${ssl}/admin-a.pem`,
    ETCDCTL_KEY: `${ssl}/admin-a-key.pem`,
  }
  const lines = Object.entries(environment).map(([name, value]) => `${name}="${value}"\r\n`)
  cp.write('/etc/etcd.env', `${lines.join('')}#ETCD_CERT_FILE=/old.pem\n`)
  cp.write('/run/etcd.properties', 'EnvironmentFiles=/etc/etcd.env (ignore_errors=no)\n')
  const etcdPaths = ({ leaves }) => leaves.filter(({ name }) => name.startsWith('etcd')).map(({ path }) => path)

  // Kubespray can run a second etcd, for events.
  machine.addProcess('etcd', 7001, ['etcd'], { ...environment, ETCD_LISTEN_CLIENT_URLS: 'https://127.0.0.1:1' })
  cp.write('/run/etcd.pid', '0\n')
  const down = await inspect(cp)
  expect(down.problems).toEqual({ 'etcd-server': 'not-serving', 'etcd-peer': 'not-serving' })
  expect(down.components[1]).toMatchObject({ pid: undefined, address })
  expect(etcdPaths(down)).toEqual([`${ssl}/member-a.pem`, `${ssl}/member-a.pem`, `${ssl}/admin-a.pem`])
  expect(down.cas[1].key).toEqual({ path: `${ssl}/ca-key.pem`, matches: true })

  machine.addProcess('etcd', 7002, ['/usr/local/bin/etcd'], environment)
  const up = await inspect(cp)
  expect(up.problems).toEqual({})
  expect(up.components[1]).toMatchObject({ runsAs: { unit: 'etcd' }, pid: 7002, address })
  expect(down.said + up.said).not.toContain('hunter2')

  for (const pid of [7001, 7002]) machine.removeProcess('etcd', pid)
  rmSync(cp.path('/etc/etcd.env'))
  machine.addProcess('etcd', 7003, ['etcd', '--config-file', '/etc/etcd.yaml'], {})
  expect((await inspect(cp)).faults).toMatchObject([{ code: 'unreadable-etcd-config' }])
  const pair = (name) => `  cert-file: ${ssl}/${name}.pem # ours\n  key-file: '${ssl}/${name}-key.pem'\n`
  const security = `client-transport-security:\n${pair('member-a')}peer-transport-security:\n${pair('admin-a')}`
  cp.write('/etc/etcd.yaml', `initial-cluster-token: hunter2\nlisten-client-urls: https://${address}\n${security}`)
  const configured = await inspect(cp)
  expect(configured.problems).toEqual({})
  expect(etcdPaths(configured).slice(0, 2)).toEqual([`${ssl}/member-a.pem`, `${ssl}/admin-a.pem`])
  expect(configured.said).not.toContain('hunter2')
})

test("a user's or a pod's process with a component's name does not choose where keys go", async () => {
  const { cp } = await kubeadmCluster()
  await Promise.all([cp.scheduler.stop(), cp.etcd.stop()])
  rmSync(cp.path(`${MANIFESTS}/etcd.yaml`))
  const start = (pid, uid, cgroup, ...command) => {
    cp.member.machine.addProcess(command[0], pid, command, {})
    cp.write(`/proc/${pid}/status`, `Name:\tx\nUid:\t${uid}\t0\t0\t0\n`)
    cp.write(`/proc/${pid}/cgroup`, `0::${cgroup}\n`)
  }
  const port = read(cp, `${MANIFESTS}/kube-scheduler.yaml`).match(/--secure-port=\d+/) ?? []
  const etcd = ['etcd', '--cert-file=/home/u/etcd.crt']
  start(7001, 1000, '/system.slice/cron.service', ...etcd)
  start(7002, 1000, '/user.slice/user@1000.service/system.slice/etcd.service', ...etcd)
  start(7003, 0, '/kubepods/pod1', 'kube-scheduler', ...port, '--kubeconfig=/var/lib/kubelet/pods/1/volumes/k')
  const running = ({ components }) => components.map(({ pid }) => pid).filter((pid) => pid > 7000 && pid < 7010)
  const ignored = await inspect(cp)
  expect([running(ignored), ignored.leaf('scheduler.conf').path]).toEqual([[], `${ETC}/scheduler.conf`])

  start(7004, 998, '/system.slice/etcd.service', ...etcd)
  start(7005, 999, '/kubepods/pod2', 'kube-scheduler', ...port, `--kubeconfig=${ETC}/scheduler.conf`)
  expect(running(await inspect(cp))).toEqual([7004, 7005])
})

test('without openssl the certificates are listed, and none is called ok', async () => {
  const { cp } = await kubeadmCluster()
  cp.hideOpenssl()
  await cp.reissue('admin.conf', { daysLeft: -1 })
  const { leaves, problems } = await inspect(cp)
  expect(leaves.filter(({ name }) => problems[name] === 'unchecked')).toHaveLength(11)
  expect(problems['admin.conf']).toBe('expired')
})
