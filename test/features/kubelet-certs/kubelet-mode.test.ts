import { X509Certificate } from 'node:crypto'
import { existsSync, readFileSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { eventually } from '../../lab/hosts.js'
import { initialised, snapshot } from '../../support/cli.js'
import { cluster, installed, outcomes, serial } from '../../support/cluster.js'
import { runProcess } from '../../support/kubelet-files.js'
import { tlsBootstrapKubelet } from '../../support/tls-bootstrap-kubelet.js'

const THEIRS = Buffer.from('# Gr\xfc\xdfe, 100%\nKUBELET_EXTRA_ARGS="--v=2"', 'latin1')
const TO_SIGNER = 'node edit node-1 --managed-by signer'
const ending = ({ exitCode, nodes: [{ outcome, error, managedBy }] }) => [exitCode, outcome, error?.code, managedBy]
const managers = (certlet) => certlet.read('certlet.yaml').match(/(?<=managedBy: )\w+/g) ?? []

function writeOld(path, content) {
  writeFileSync(path, content)
  utimesSync(path, 1, 1)
}

async function asking(flags) {
  const made = await cluster()
  await made.join(made.node, flags)
  const signer = tlsBootstrapKubelet(made.node)
  writeOld(signer.flagFile, THEIRS)
  return { ...made, signer }
}

test('there and back against the opposite setting, one restart each, and the file comes back as it was', async () => {
  const { node, certlet, signer } = await asking()
  signer.dir = certlet.dir
  writeFileSync(
    signer.current,
    ['crt', 'key'].map((type) => readFileSync(join(node.pkiDir, `kubelet.${type}`))).join(''),
  )
  const [stale, restarts] = [await serial(node), node.restarts]

  const moved = await certlet.json('node edit node-* --managed-by signer')
  expect(ending(moved)).toEqual([0, 'changed', undefined, 'signer'])
  expect(moved.changes).toEqual([{ node: 'node-1', field: 'managedBy', from: 'certlet', to: 'signer' }])
  expect(await serial(node)).toBe(new X509Certificate(readFileSync(signer.current)).serialNumber)
  expect([signer.requests, node.restarts - restarts]).toEqual([1, 1])

  await node.setConfig('serverTLSBootstrap: true')
  expect(ending(await certlet.json('node edit node-1 --managed-by certlet'))).toEqual([
    0,
    'rotated',
    undefined,
    'certlet',
  ])
  expect([await serial(node), node.restarts - restarts]).toEqual([installed(node).serialNumber, 2])
  expect(await serial(node)).not.toBe(stale)

  await node.setConfig('')
  await certlet.ok('node remove node-1 --restore')
  expect([readFileSync(signer.flagFile), node.restarts - restarts]).toEqual([THEIRS, 3])
  expect(Object.keys(snapshot(node.pkiDir)).filter((name) => name.includes('certlet'))).toEqual([])
})

test('status tells of an entry that disagrees with the kubelet, either way, and its advice mends that', async () => {
  const { certlet, signer } = await asking()
  signer.dir = certlet.dir
  for (const [to, setting] of [
    ['signer', 'on'],
    ['certlet', 'off'],
  ]) {
    const [inventory, move] = [certlet.read('certlet.yaml'), `node edit node-1 --managed-by ${to}`]
    await certlet.ok(move)
    writeFileSync(join(certlet.dir, 'certlet.yaml'), inventory)
    const { exitCode, stdout } = await certlet.run('certs status')
    expect(stdout).toMatch(new RegExp(`stale .*serverTLSBootstrap ${setting}`))
    expect(stdout).toContain('node edit NAME --managed-by')
    expect(stdout).not.toContain('certs rotate')
    expect(exitCode).toBe(1)
    await certlet.ok(move)
  }
  await certlet.ok('certs status')
})

test('with no answer the node goes back by itself, though certlet was killed', async () => {
  const { node, certlet, signer } = await asking()
  const before = await serial(node)
  // On a slow machine a short timeout ends the run before the kubelet has asked.
  for (const seconds of [3, 9, 20]) {
    let ended = false
    const running = certlet.start(`${TO_SIGNER} --timeout ${seconds}s`)
    void running.then(() => (ended = true))
    await eventually(() => ended || signer.requests > 0, 'the request')
    running.kill('SIGKILL')
    if (signer.requests > 0) break
  }
  expect(signer.requests).toBe(1)
  await eventually(async () => (await serial(node)) === before, 'the earlier certificate')
  expect([readFileSync(signer.flagFile), managers(certlet)]).toEqual([THEIRS, []])
})

test('a certificate of another CA, or without an extra SAN, is undone; a dropped line and a lost record are not', async () => {
  const { node, certlet, signer } = await asking('--extra-sans kubelet.example.com')
  const before = await serial(node)
  for (const [dir, code] of [
    [(await initialised()).dir, 'other-issuer'],
    [certlet.dir, 'san-missing'],
  ]) {
    signer.dir = dir
    expect(ending(await certlet.json(TO_SIGNER))).toEqual([1, 'rolled-back', code, 'certlet'])
    expect([await serial(node), readFileSync(signer.flagFile)]).toEqual([before, THEIRS])
  }

  signer.sans += ',DNS:kubelet.example.com'
  const [inventory, restarts] = [certlet.read('certlet.yaml'), node.restarts]
  node.dropAtCommand(2)
  await certlet.ok(TO_SIGNER)
  writeFileSync(join(certlet.dir, 'certlet.yaml'), inventory)
  const again = await certlet.json(TO_SIGNER)
  expect(ending(again)).toEqual([0, 'changed', undefined, 'signer'])
  expect(again.nodes[0].detail).toBe('its kubelet has serverTLSBootstrap on already')
  expect(node.restarts - restarts).toBe(1)
})

test('a kubelet that asks already is recorded with no restart, and a failed way back is undone as a whole', async () => {
  const { node, certlet, line } = await cluster()
  const signer = Object.assign(tlsBootstrapKubelet(node, { readsFlags: false }), { dir: certlet.dir })
  await node.setConfig('serverTLSBootstrap: true')
  const [served, own] = [await serial(node), installed(node).serialNumber]
  const { nodes } = await certlet.ok(line(node, '--managed-by signer'))
  expect([nodes[0].proof, managers(certlet), node.restarts]).toEqual(['direct', ['signer'], 0])

  // Had the first edit looked like half an upgrade, this would be refused.
  const back = await certlet.json('node edit node-1 --managed-by certlet')
  expect(ending(back)).toEqual([1, 'rolled-back', 'flag-ignored', 'signer'])
  expect([await serial(node), installed(node).serialNumber]).toEqual([served, own])
  expect(readFileSync(signer.flagFile, 'utf8')).toContain('--rotate-server-certificates=true')
})

test('a line that systemd would skip gets no flag', async () => {
  const { node, certlet, signer } = await asking()
  writeOld(signer.flagFile, 'export KUBELET_EXTRA_ARGS=--v=2\n')
  node.standIn('systemctl', '[ "$1" != cat ] || echo EnvironmentFile=-/etc/default/kubelet; real "$@"')
  const restarts = node.restarts
  const { nodes } = await certlet.json(TO_SIGNER)
  expect(nodes[0].error).toMatchObject({ code: 'no-extra-args', message: expect.stringContaining('systemd skips') })
  expect(node.restarts).toBe(restarts)
})

test.each([
  ['/etc/certlet/proxy.env', undefined],
  ['/etc/kubernetes/kubelet.env', 'no-extra-args'],
])('a unit whose only EnvironmentFile is %s', async (path, code) => {
  const { node, certlet } = await asking()
  node.standIn('systemctl', `[ "$1" != cat ] || echo EnvironmentFile=-${path}; real "$@"`)
  const { nodes } = await certlet.json(`${TO_SIGNER} --dry-run`)
  expect(nodes[0].error?.code).toBe(code)
})

test('refusals and a dry run change nothing, and a stopped kubelet stays so', async () => {
  const { nodes, certlet } = await cluster(6)
  await ClusterFolder.open(certlet.dir).editNodes(() =>
    nodes.map(({ name, kubeletPort }) => ({
      name,
      target: name,
      role: 'worker',
      via: 'ssh',
      extraSans: [],
      kubeletPort,
    })),
  )
  const flagFiles = nodes.map((node) => tlsBootstrapKubelet(node).flagFile)
  const [named, upgrading, k3s, unclosed, elsewhere, stopped] = nodes
  await named.setConfig('tlsCertFile: /var/lib/kubelet/pki/kubelet.crt')
  await upgrading.setVersion('v1.35.0', { restart: false })
  runProcess(k3s, 'k3s-server')
  writeOld(flagFiles[nodes.indexOf(unclosed)], 'KUBELET_EXTRA_ARGS="--v=2\n')
  elsewhere.standIn('systemctl', '[ "$1" != cat ] || echo Environment=KUBELET_EXTRA_ARGS=--v=2; real "$@"')
  await Promise.all([k3s.stop(), stopped.stop()])
  const state = () => nodes.map((node) => [snapshot(join(node.root, 'etc')), node.restarts])
  const before = state()

  const planned = await certlet.json('node edit * --managed-by signer --dry-run')
  expect([state(), managers(certlet)]).toEqual([before, []])
  const done = await certlet.json('node edit * --managed-by signer')
  for (const report of [planned, done]) {
    expect(Object.fromEntries(report.nodes.map(({ name, error }) => [name, error?.code]))).toEqual({
      [named.name]: 'cert-file-set',
      [upgrading.name]: 'upgrade-half-done',
      [k3s.name]: 'managed-by-distribution',
      [unclosed.name]: 'no-extra-args',
      [elsewhere.name]: 'no-extra-args',
      [stopped.name]: undefined,
    })
  }
  expect(state().slice(0, -1)).toEqual(before.slice(0, -1))
  expect(outcomes(done)).toContain('installed')
  expect([existsSync(flagFiles.at(-1)), await stopped.served(), managers(certlet)]).toEqual([
    true,
    undefined,
    ['signer'],
  ])

  const lines = ['node edit * --managed-by signer --user ops', 'node edit node-6 --managed-by agent']
  const refused = await Promise.all(lines.map((line) => certlet.json(line)))
  expect(refused.map(({ exitCode, error }) => `${exitCode} ${error.code}`)).toEqual([
    '2 usage',
    '2 server-tls-bootstrap',
  ])
})
