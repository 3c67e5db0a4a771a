import { copyFileSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join as joinPath } from 'node:path'
import { expect, test } from 'vitest'
import { initialised, scratch, snapshot } from '../../support/cli.js'
import {
  cluster,
  installed,
  nodeHas,
  onNode,
  outcomes,
  pairMatches,
  serial,
  setSettings,
  statuses,
} from '../../support/cluster.js'
import { opensslVerify } from '../../support/openssl.js'

const mode = (path) => statSync(path).mode & 0o777

test('a worker serves a certificate that openssl verifies by every name, and gets no CA key', async () => {
  const { node, certlet, line } = await cluster()
  const words = line(node).replace('node-1', 'Node-1').split(' ')
  const result = await certlet.ok([...words, '--extra-sans', ' A.Example.com., 2001:DB8:0::1,,a.example.com'])
  const names = ['node-1', '127.0.0.1', 'a.example.com', '2001:db8::1', 'localhost', '::1', node.address]
  expect(result.nodes).toMatchObject([{ name: 'node-1', outcome: 'rotated', proof: 'direct', sans: names }])
  const served = (await node.served()).toString()
  for (const name of names) expect(opensslVerify(served, certlet.read('pki/kubelet-ca.crt'), { name })).toBe('OK')
  expect([mode(onNode(node, 'kubelet.key')), mode(onNode(node, 'kubelet.crt'))]).toEqual([0o600, 0o644])
  expect(readFileSync(onNode(node, 'kubelet-ca.crt'), 'utf8')).toBe(certlet.read('pki/kubelet-ca.crt'))
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
  const nodeKey = readFileSync(onNode(node, 'kubelet.key'), 'utf8').split('\n')[1]
  expect(JSON.stringify([snapshot(certlet.dir), result])).not.toContain(nodeKey)
})

test('run again it changes nothing, until the names differ or the node was reset', async () => {
  const { node, certlet, join } = await cluster()
  await join(node, '--kubelet-api-extra-sans a.example.com --extra-sans b.example.com')
  const before = [snapshot(certlet.dir), snapshot(node.pkiDir)]
  expect(outcomes(await certlet.ok('node join node-1'))).toEqual(['skipped'])
  expect([snapshot(certlet.dir), snapshot(node.pkiDir)]).toEqual(before)

  expect(outcomes(await join(node, '--extra-sans b.example.com'))).toEqual(['rotated'])
  expect((await node.served()).subjectAltName).not.toContain('a.example.com')

  await node.stop()
  rmSync(node.pkiDir, { recursive: true })
  expect(outcomes(await join(node))).toEqual(['installed'])
  expect(await node.served()).toBeUndefined()
  expect(outcomes(await join(node))).toEqual(['skipped'])
  await node.start()
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('a control plane gets the CA key and the bundle for its API server, unless a setting says no', async () => {
  const { node, certlet, join } = await cluster()
  await join(node, '--role master')
  expect(readFileSync(onNode(node, 'kubelet-ca.key'), 'utf8')).toBe(certlet.read('pki/kubelet-ca.key'))
  expect(mode(onNode(node, 'kubelet-ca.key'))).toBe(0o600)
  expect(readFileSync(joinPath(node.root, 'etc/kubernetes/pki/kubelet-ca.crt'), 'utf8')).toBe(
    certlet.read('pki/kubelet-ca.crt'),
  )
  expect((await certlet.ok('node list')).nodes).toMatchObject([{ name: 'node-1', role: 'control-plane' }])

  setSettings(certlet, '{caKeyOnControlPlanes: false}')
  await certlet.ok('certs rotate --if-needed')
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
})

test("the bundle follows the API server's own certificates folder, and keeps the CAs that are there", async () => {
  const { node, certlet, join } = await cluster()
  const other = (await initialised()).read('pki/kubelet-ca.crt')
  const at = (path) => joinPath(node.root, 'etc/kubernetes', path)
  for (const folder of ['manifests', 'ssl']) mkdirSync(at(folder), { recursive: true })
  writeFileSync(at('manifests/kube-apiserver.yaml'), '    - --client-ca-file=/etc/kubernetes/ssl/ca.crt\n    - --v=2\n')
  writeFileSync(at('ssl/kubelet-ca.crt'), other)
  await join(node, '--role control-plane')
  expect(readFileSync(at('ssl/kubelet-ca.crt'), 'utf8')).toBe(certlet.read('pki/kubelet-ca.crt') + other)
})

test('a dry run shows the plan and writes nothing', async () => {
  const { box, node, certlet, join } = await cluster()
  const state = () => [certlet.dir, node.pkiDir, box.home].map(snapshot)
  const before = state()
  const { nodes } = await join(node, '--role control-plane --dry-run')
  expect(nodes[0].plan).toEqual(expect.arrayContaining([expect.stringContaining(node.address), 'install the CA key']))
  expect(state()).toEqual(before)
  expect(node.restarts).toBe(0)
})

test('a first bootstrap that fails records nothing and hands over no CA key', async () => {
  const { node, certlet, line } = await cluster()
  const before = [await serial(node), snapshot(node.pkiDir)]
  node.refuseNewPairs()
  const refused = await certlet.json(line(node, '--role control-plane --timeout 3s'))
  expect(refused).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back', error: { code: 'kubelet-not-back' } }],
  })
  expect([await serial(node), snapshot(node.pkiDir)]).toEqual(before)

  await node.sshdDown()
  expect(await certlet.json(line(node))).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'failed' }] })
  expect((await certlet.ok('node list')).nodes).toEqual([])
  expect(JSON.stringify(snapshot(joinPath(certlet.dir, 'state')))).not.toContain('"pin')
})

test('bad names are exit 2 and name the value, before any connection', async () => {
  const { node, certlet, line } = await cluster()
  for (const value of ['10.0.0.256', '10.0.0.0/24', 'https://a', 'a:443', '$(id)']) {
    const { exitCode, error } = await certlet.json(line(node, `--extra-sans ok.example.com,${value}`))
    expect([exitCode, error.message]).toEqual([2, expect.stringContaining(value)])
  }
  expect(node.commands).toBe(0)
})

test('without openssl the key is made by the operator, with a notice, and never shown', async () => {
  const { node, certlet, line } = await cluster()
  node.hideOpenssl()
  const result = await certlet.ok(line(node), { DEBUG: 'certlet' })
  expect(result.nodes).toMatchObject([{ outcome: 'rotated', warnings: [expect.stringContaining('no openssl')] }])
  expect([pairMatches(node), mode(onNode(node, 'kubelet.key'))]).toEqual([true, 0o600])
  const key = readFileSync(onNode(node, 'kubelet.key'), 'utf8').split('\n')[1]
  expect(JSON.stringify([result, snapshot(certlet.dir)])).not.toContain(key)
})

test('the CA key can come from elsewhere, and the key type is a setting', async () => {
  const { node, certlet, line } = await cluster()
  const elsewhere = joinPath(scratch(), 'ca.key')
  copyFileSync(joinPath(certlet.dir, 'pki/kubelet-ca.key'), elsewhere)
  rmSync(joinPath(certlet.dir, 'pki/kubelet-ca.key'))
  setSettings(certlet, '{keyType: rsa2048}')
  expect(await certlet.json(line(node))).toMatchObject({ exitCode: 2, error: { code: 'no-ca-key' } })
  const wrong = joinPath((await initialised()).dir, 'pki/kubelet-ca.key')
  expect(await certlet.json(line(node, `--ca-key-file ${wrong}`))).toMatchObject({
    exitCode: 2,
    error: { code: 'ca-key-mismatch' },
  })
  expect(node.commands).toBe(0)
  await certlet.ok(line(node), { CERTLET_CA_KEY_FILE: elsewhere })
  expect(installed(node).publicKey.asymmetricKeyType).toBe('rsa')
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('half a pair is kept aside, and the node gets a whole one', async () => {
  const { node, join } = await cluster()
  const found = readFileSync(onNode(node, 'kubelet.crt'), 'utf8')
  rmSync(onNode(node, 'kubelet.key'))
  expect(outcomes(await join(node))).toEqual(['rotated'])
  expect(readdirSync(onNode(node, 'certlet/gen-original'))).toEqual(['kubelet.crt'])
  expect(readFileSync(onNode(node, 'certlet/gen-original/kubelet.crt'), 'utf8')).toBe(found)
})

test('five bootstraps at once lose no node', async () => {
  const { nodes, certlet, join } = await cluster(5)
  await Promise.all(nodes.map((node) => join(node, '--timeout 90s')))
  expect(await statuses(certlet)).toEqual(nodes.map(() => 'ok'))
  expect((await certlet.ok('pki show')).issued).toBe(5)
})
