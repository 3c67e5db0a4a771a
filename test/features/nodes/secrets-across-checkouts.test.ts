import { execFileSync } from 'node:child_process'
import { appendFileSync, cpSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { cli, snapshot } from '../../support/cli.js'
import { cluster, nodeHas, onNode, setSettings } from '../../support/cluster.js'
import { behindProxy } from '../../support/proxied-cluster.js'
import { controlPlane, importOk, prune } from './scenes.js'

const KEY = 'kubelet-ca.key'
const holdsPassword = (node) => JSON.stringify(snapshot(join(node.root, 'etc'))).includes('hunter2')

function checkout({ certlet, box }) {
  const copy = cli({ env: { HOME: box.home } })
  cpSync(certlet.dir, copy.dir, { recursive: true })
  execFileSync('git', ['init', '-q', copy.dir], { stdio: 'pipe' })
  return copy
}

/** As git merges the file: both sides' lines. */
const mergeState = (from, into) => appendFileSync(join(into.dir, 'state/nodes.jsonl'), from.read('state/nodes.jsonl'))

test.each([
  ['a removal', (certlet) => certlet.ok('node remove node-1')],
  [
    'caKeyOnControlPlanes: false',
    (certlet) => {
      setSettings(certlet, '{ caKeyOnControlPlanes: false }')
      return certlet.ok('certs rotate --if-needed')
    },
  ],
])('a checkout that missed %s does not send the CA key again', async (_, removeKey) => {
  const scene = await controlPlane()
  const older = checkout(scene)
  await removeKey(scene.certlet)
  for (const line of ['certs rotate --if-needed', 'certs rotate --dry-run'])
    expect(await older.json(line)).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'folder-behind' } }] })
  expect(nodeHas(scene.node, KEY)).toBe(false)
})

test('a key that is forced on a removed machine is on record after a merge', async () => {
  const scene = await controlPlane()
  const { certlet, node } = scene
  const older = checkout(scene)
  await certlet.ok('node remove node-1')
  await older.ok('certs rotate node-1 --force')
  expect(nodeHas(node, KEY)).toBe(true)
  mergeState(older, certlet)
  await certlet.ok('node remove-secrets node-1')
  expect(nodeHas(node, KEY)).toBe(false)
})

test('a node that is a control plane again gets the key, and again if it is deleted', async () => {
  const { certlet, node, join: bootstrap } = await controlPlane()
  await certlet.ok('node remove node-1')
  await bootstrap(node, '--role control-plane')
  rmSync(onNode(node, KEY))
  await certlet.ok('certs rotate --if-needed')
  expect(nodeHas(node, KEY)).toBe(true)
})

test('--prune takes back a CA key that another clone handed out', async () => {
  const scene = await cluster(1)
  await importOk(scene.certlet, 'name,role\nnode-1,control-plane\n')
  const older = checkout(scene)
  await scene.join(scene.node)
  expect(nodeHas(scene.node, KEY)).toBe(true)
  await prune(older)
  expect(nodeHas(scene.node, KEY)).toBe(false)
})

test("node remove takes back a proxy's password that another clone handed out, and a rename keeps it", async () => {
  const scene = await behindProxy(1)
  await scene.set()
  const [removing, renaming] = [checkout(scene), checkout(scene)]
  await scene.certlet.ok('proxy apply')
  await prune(renaming, 'name,target\nrenamed,node-1\n')
  expect(holdsPassword(scene.node)).toBe(true)
  await removing.ok('node remove node-1')
  expect(holdsPassword(scene.node)).toBe(false)
})

test('a replaced machine gives the key back although its entry had the new target already', async () => {
  const { certlet, nodes } = await controlPlane(2)
  await certlet.ok('node edit node-1 --target node-2')
  await certlet.ok(`node bootstrap node-1 --replace --kubelet-port ${nodes[1].kubeletPort}`)
  expect(nodes.map((node) => nodeHas(node, KEY))).toEqual([false, true])
})

test('a node that is renamed, and listed by its address from then on, keeps its key', async () => {
  const { certlet, node, join: bootstrap } = await cluster(1)
  await bootstrap(node, `--role control-plane --port ${node.sshPort}`)
  await prune(certlet, `name,target,port,role\nrenamed,127.0.0.1,${node.sshPort},control-plane\n`)
  expect(nodeHas(node, KEY)).toBe(true)
})

test('removing an entry that was never reached leaves the key to the node that it leads to', async () => {
  const { box, certlet, node } = await controlPlane()
  appendFileSync(join(box.home, '.ssh/config'), `\nHost twin\n  HostName 127.0.0.1\n  Port ${node.sshPort}\n`)
  appendFileSync(join(certlet.dir, 'certlet.yaml'), '  - { name: twin, role: control-plane }\n')
  await certlet.ok('node remove twin')
  expect(nodeHas(node, KEY)).toBe(true)
})

test('removing one of two entries for a machine, as a merge can leave them, keeps the key that the other calls for', async () => {
  const { certlet, node } = await controlPlane()
  appendFileSync(join(certlet.dir, 'certlet.yaml'), '  - { name: twin, target: node-1 }\n')
  const { state } = ClusterFolder.open(certlet.dir)
  await state.update('twin', { pin: state.get('node-1').pin })
  await certlet.ok('node remove twin')
  expect(nodeHas(node, KEY)).toBe(true)
})

test('an entry that is renamed by hand is not taken for a machine that has left', async () => {
  const { certlet, node } = await cluster(1)
  await certlet.ok(`node bootstrap old --target node-1 --role control-plane --kubelet-port ${node.kubeletPort}`)
  writeFileSync(join(certlet.dir, 'certlet.yaml'), certlet.read('certlet.yaml').replace('name: old', 'name: new'))
  expect((await certlet.ok('node remove-secrets')).nodes).toEqual([])
})
