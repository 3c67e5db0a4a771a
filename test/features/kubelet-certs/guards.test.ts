import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join as joinPath } from 'node:path'
import { expect, test, vi } from 'vitest'
import { apiBundle } from '../../support/ca-rotation.js'
import { initialised, snapshot } from '../../support/cli.js'
import { cluster, installed, onNode, outcomes, serial, setSettings, statuses } from '../../support/cluster.js'
import { runProcess } from '../../support/kubelet-files.js'

const refusal = ({ exitCode, nodes }) => [exitCode, nodes[0].outcome, nodes[0].error?.code]

test.each([
  ['server-tls-bootstrap', (node) => node.setConfig('serverTLSBootstrap: true')],
  ['server-tls-bootstrap', (node) => node.setArguments(['--rotate-server-certificates', '--v=2'])],
  ['cert-file-elsewhere', (node) => node.setConfig('tlsCertFile: /etc/ssl/kubelet.pem')],
  ['cert-dir-elsewhere', (node) => node.setArguments(['--cert-dir', '/srv/pki'])],
  [
    'managed-by-distribution',
    (node) => {
      runProcess(node, 'k3s-server')
      return node.stop()
    },
  ],
])('%s is refused, and leaves no trace on the node', async (code, arrange) => {
  const { node, certlet, line } = await cluster()
  await arrange(node)
  const before = snapshot(node.pkiDir)
  expect(refusal(await certlet.json(line(node)))).toEqual([1, 'failed', code])
  expect([snapshot(node.pkiDir), node.restarts]).toEqual([before, 0])
})

test('another CA is refused without --replace-ca, and its key is kept aside with it', async () => {
  const { box, node, certlet: lost, join, line } = await cluster()
  await join(node, '--role control-plane')
  const certlet = await initialised({ env: { HOME: box.home } })
  const before = snapshot(node.pkiDir)
  expect(refusal(await certlet.json(line(node)))).toEqual([1, 'failed', 'foreign-ca'])
  expect(snapshot(node.pkiDir)).toEqual(before)

  await certlet.ok(line(node, '--role control-plane --replace-ca'))
  expect(apiBundle(node)).toBe(certlet.read('pki/kubelet-ca.crt'))
  const aside = readdirSync(node.pkiDir).find((file) => file.startsWith('kubelet-ca.key.'))
  expect(readFileSync(onNode(node, aside), 'utf8')).toBe(lost.read('pki/kubelet-ca.key'))
  expect(readFileSync(onNode(node, 'kubelet-ca.key'), 'utf8')).toBe(certlet.read('pki/kubelet-ca.key'))
  expect([await statuses(certlet), await statuses(lost)]).toEqual([['ok'], ['untrusted']])
})

test('another machine at the target is sent nothing, until --replace pins it', async () => {
  const { box, node, certlet, join } = await cluster(1, { joined: true })
  writeFileSync(joinPath(box.home, '.ssh/known_hosts'), `${node.newHostKey()}\n`)
  const { commands } = node
  expect(refusal(await certlet.json('certs rotate'))).toEqual([1, 'failed', 'other-machine'])
  expect(node.commands).toBe(commands)
  expect(outcomes(await join(node, '--replace'))).toEqual(['rotated'])
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('two nodes cannot share a target and port, by flag or by an edit of the file', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const shared = { exitCode: 2, error: { code: 'shared-target' } }
  expect(await certlet.json(`node bootstrap twin --target 127.0.0.1 --port ${node.sshPort}`)).toMatchObject(shared)
  appendFileSync(joinPath(certlet.dir, 'certlet.yaml'), '  - {name: twin, target: node-1}\n')
  expect(await certlet.json('certs rotate node-1')).toMatchObject(shared)
})

test.each([
  ['binary', (node) => node.setVersion('v1.35.0', { restart: false })],
  ['config.yaml', (node) => node.setConfig('maxPods: 200', { restart: false })],
])('a %s newer than the process means no restart, unless forced', async (what, arrange) => {
  const { node, certlet } = await cluster(1, { joined: true })
  const before = await serial(node)
  await arrange(node)
  expect((await certlet.ok('certs rotate')).nodes).toMatchObject([
    { outcome: 'installed', detail: expect.stringContaining(what) },
  ])
  expect(await serial(node)).toBe(before)
  expect(outcomes(await certlet.ok('certs rotate --force'))).toEqual(['rotated'])
  expect(await serial(node)).toBe(installed(node).serialNumber)
})

test('case 9: a slow clock is a warning, and a refusal only where an API server would mind', async () => {
  const { nodes, certlet, join, line } = await cluster(2)
  const [worker, controlPlane] = nodes
  const warned = (text) => [{ outcome: 'rotated', warnings: [expect.stringContaining(text)] }]
  worker.skewClock(-2 * 86_400 - 60)
  expect((await join(worker)).nodes).toMatchObject(warned('clock is 2d behind'))
  controlPlane.skewClock(-2 * 86_400)
  expect(refusal(await certlet.json(line(controlPlane, '--role control-plane')))).toEqual([1, 'failed', 'clock-behind'])
  controlPlane.skewClock(-300)
  expect((await join(controlPlane, '--role control-plane')).nodes).toMatchObject(warned('clock is 5m behind'))
})

test("a node cannot claim another's address, and one that clients would dial is an error naming the holder", async () => {
  const { nodes, certlet, join } = await cluster(2)
  const [honest, liar] = nodes
  await join(honest)
  liar.setAddresses([liar.address, honest.address])
  const { nodes: joined, stderr } = await join(liar, '--verbose')
  expect(joined[0].sans).not.toContain(honest.address)
  expect(stderr).toContain(`left out ${honest.address}: it belongs to node-1`)
  await liar.setArguments([`--node-ip=${honest.address}`])
  const { error } = (await certlet.json('certs rotate node-2')).nodes[0]
  expect(error).toMatchObject({ code: 'dialled-name-withheld', message: expect.stringContaining('node-1') })
})

test('a store from a newer certlet is refused and left alone', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  writeFileSync(onNode(node, 'certlet/format'), '2\n')
  const before = snapshot(node.pkiDir)
  expect(refusal(await certlet.json('certs rotate'))).toEqual([1, 'failed', 'newer-format'])
  expect(snapshot(node.pkiDir)).toEqual(before)
})

test('what a node says stays text on the terminal, and a reply without end is cut off', async () => {
  const { node, certlet, line } = await cluster()
  await node.setArguments(['--cert-dir=/x\x1b]0;owned\x07\x9b2J'])
  const { stdout, stderr } = await certlet.run(`${line(node)} --json`)
  expect(stderr).toContain('/x\\x1b]0;owned\\x07\\x9b2J')
  expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u)
  node.standIn('ip', 'yes | head -c 9000000')
  expect((await certlet.json(line(node))).nodes).toMatchObject([
    { outcome: 'failed', error: { message: expect.stringContaining('MiB') } },
  ])
})

test('a machine that is recorded already is refused under another name and address', async () => {
  const { box, node, certlet } = await cluster(1, { joined: true })
  const known = joinPath(box.home, '.ssh/known_hosts')
  appendFileSync(known, readFileSync(known, 'utf8').replace('127.0.0.1', 'localhost'))
  const twin = `node bootstrap twin --target localhost --port ${node.sshPort} --kubelet-port ${node.kubeletPort}`
  expect(refusal(await certlet.json(twin))).toEqual([1, 'failed', 'shared-target'])
})

test('a wrong port is not taken for a stopped kubelet', async () => {
  const { certlet } = await cluster()
  expect(refusal(await certlet.json('node bootstrap node-1 --kubelet-port 9'))).toEqual([1, 'failed', 'port-elsewhere'])
})

test('an expired certificate that a half-done upgrade keeps in place is a failure, and is not reissued each time', async () => {
  const { node, certlet, join } = await cluster()
  setSettings(certlet, '{certificateLifetime: 1s}')
  await join(node)
  setSettings(certlet, '{}')
  await node.setConfig('maxPods: 200', { restart: false })
  await vi.waitFor(async () => expect(await statuses(certlet)).toEqual(['expired']), 30_000)
  expect(refusal(await certlet.json('certs rotate --if-needed'))).toEqual([1, 'installed', 'restart-overdue'])
  expect(refusal(await certlet.json('certs rotate --if-needed'))).toEqual([1, 'skipped', 'restart-overdue'])
  expect(outcomes(await certlet.ok('certs rotate --if-needed --force'))).toEqual(['rotated'])
})

test('first bootstraps that claim one address at once do not both keep it', async () => {
  const { nodes, join } = await cluster(2)
  for (const node of nodes) node.setAddresses([node.address, '203.0.113.5'])
  await Promise.all(nodes.map((node) => join(node)))
  expect(nodes.filter((node) => installed(node).checkIP('203.0.113.5')).length).toBeLessThan(2)
})

test("rollback does not return to a certificate with a name that is now another node's", async () => {
  const { nodes, certlet, join } = await cluster(2)
  await join(nodes[0], '--extra-sans moved.example.com')
  await join(nodes[0], '--extra-sans=,')
  await join(nodes[1], '--extra-sans moved.example.com')
  expect(refusal(await certlet.json('certs rollback node-1'))).toEqual([1, 'failed', 'previous-san-drift'])
})

test('a folder made anew around the old CA drops a name only when forced, and a CA near its end is pointed out', async () => {
  const { node, certlet, join, line } = await cluster()
  await join(node, '--role control-plane --extra-sans old.example.com')
  for (const path of ['certlet.yaml', 'state']) rmSync(joinPath(certlet.dir, path), { recursive: true })
  await certlet.ok('pki init')
  setSettings(certlet, '{certificateLifetime: 11y}')
  expect((await certlet.json(line(node))).nodes[0].error.message).toContain('old.example.com')
  const { stderr } = await join(node, '--force')
  for (const said of ['also had old.example.com', 'which is taken back', 'the CA ends on'])
    expect(stderr).toContain(said)
})
