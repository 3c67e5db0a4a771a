import { createPrivateKey } from 'node:crypto'
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { findLeftoverSecrets } from '../../../src/features/nodes/secrets/records.js'
import { startApiServer } from '../../support/api-server.js'
import { initialised, snapshot } from '../../support/cli.js'
import { cluster, nodeHas, onNode } from '../../support/cluster.js'
import { behindProxy, PASSWORD } from '../../support/proxied-cluster.js'
import { BACKUP_ENV, backupOf, filesIn } from '../ca/backups.js'
import { controlPlane, importOk, prune } from './scenes.js'

const KEY = 'pki/kubelet-ca.key'
const keysOn = (node) => readdirSync(node.pkiDir).filter((name) => name.includes('kubelet-ca.key'))
const savedKeys = ({ dir }) =>
  readdirSync(join(dir, 'pki'))
    .filter((name) => name.includes('.saved-'))
    .map((name) => createPrivateKey(readFileSync(join(dir, 'pki', name))).export({ type: 'pkcs8', format: 'pem' }))

const leftovers = ({ dir }) => findLeftoverSecrets(ClusterFolder.open(dir)).map(({ holder }) => holder.node.name)

async function reportedByDoctor(certlet) {
  const { findings } = await certlet.json(`doctor --kubeconfig ${(await startApiServer()).kubeconfig()}`)
  return findings
    .filter(({ code }) => code === 'secret-left')
    .flatMap(({ subjects }) => subjects.map(({ name }) => name))
}

test('--prune takes the CA key from a live control plane, but not in a dry run or from one that is renamed', async () => {
  const { certlet, node } = await controlPlane()
  const before = snapshot(certlet.dir)
  expect((await prune(certlet, 'other\n', '--dry-run')).warnings).toEqual(['node-1 would give up the CA key'])
  expect(snapshot(certlet.dir)).toEqual(before)
  await prune(certlet, 'name,target,role\nrenamed,node-1,control-plane\n')
  expect([keysOn(node), leftovers(certlet)]).toEqual([['kubelet-ca.key'], []])
  await prune(certlet)
  expect([keysOn(node), leftovers(certlet)]).toEqual([[], []])
})

test('--prune takes a key that was set aside on a worker', async () => {
  const { certlet, node } = await cluster(1, { joined: true })
  writeFileSync(onNode(node, 'kubelet-ca.key.replaced-1'), certlet.read(KEY))
  await prune(certlet)
  expect(keysOn(node)).toEqual([])
})

test.each([
  ['an import that demotes it', (certlet) => importOk(certlet, '[workers]\nnode-1\n')],
  ['another pkiDir', (certlet) => certlet.ok('node edit node-1 --pki-dir /srv/pki')],
  ['handing it to an agent', (certlet) => certlet.ok('node edit node-1 --managed-by agent')],
])('a control plane loses the CA key by %s', async (_, change) => {
  const { certlet, node } = await controlPlane()
  await change(certlet)
  expect([keysOn(node), leftovers(certlet)]).toEqual([[], []])
})

test.each(['', ' --restore'])('node remove%s takes keys that were set aside, and saves a last copy', async (flag) => {
  const { box, certlet: first, node, line } = await controlPlane()
  const second = await initialised({ env: { HOME: box.home } })
  await second.ok(line(node, '--replace-ca --force'))
  writeFileSync(onNode(node, 'kubelet-ca.key.replaced-1'), second.read(KEY))
  writeFileSync(onNode(node, '.kubelet-ca.key.new'), second.read(KEY).slice(0, 150))
  expect(keysOn(node)).toHaveLength(3)
  const { nodes } = await second.ok(`node remove node-1${flag}`)
  expect([keysOn(node), savedKeys(second)]).toEqual([[], [first.read(KEY)]])
  expect(nodes[0].warnings.join()).toContain('pki/kubelet-ca.key.saved-')
})

test.each(['', ' --restore'])(
  'not even node remove --force%s destroys the last copies of the key that signs',
  async (flag) => {
    const { certlet, nodes, join: bootstrap } = await controlPlane(2)
    await bootstrap(nodes[1], '--role control-plane')
    const key = certlet.read(KEY)
    rmSync(join(certlet.dir, KEY))
    await certlet.ok(`node remove node-1 node-2 --force${flag}`)
    expect([nodes.flatMap(keysOn), savedKeys(certlet)]).toEqual([[], [key]])
  },
)

test("node remove takes the proxy's password off the disk and out of the units", async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  await certlet.ok('proxy apply')
  const holdsIt = () =>
    JSON.stringify([snapshot(join(node.root, 'etc')), node.environment('kubelet')]).includes('hunter2')
  expect([PASSWORD, holdsIt()]).toEqual([expect.stringContaining('hunter2'), true])
  await node.sshdDown()
  expect((await certlet.ok('node remove node-1')).stderr).toContain("may still hold the proxy's password")
  await node.sshdUp()
  await certlet.ok('node remove node-1')
  expect([holdsIt(), leftovers(certlet), (await node.served()) !== undefined]).toEqual([false, [], true])
})

test('a machine that does not answer stays on record until it does, and no other machine clears that', async () => {
  const { certlet, node } = await controlPlane(2)
  await node.sshdDown()
  expect((await prune(certlet)).warnings.join()).toContain('node remove-secrets node-1')
  for (const flags of ['', ' node-1 --target node-2'])
    expect(await certlet.json(`node remove-secrets${flags}`)).toMatchObject({
      exitCode: 1,
      nodes: [{ outcome: 'failed' }],
    })
  expect(await reportedByDoctor(certlet)).toEqual(['node-1'])
  await node.sshdUp()
  await certlet.ok('node remove-secrets')
  expect([keysOn(node), await reportedByDoctor(certlet)]).toEqual([[], []])
})

test.each(['node remove-secrets node-1 --wiped', 'pki rotate --compromised'])('%s ends the finding', async (line) => {
  const { certlet, node } = await controlPlane()
  await node.sshdDown()
  await certlet.ok('node remove node-1')
  expect(leftovers(certlet)).toEqual(['node-1'])
  await certlet.ok(line)
  expect(leftovers(certlet)).toEqual([])
})

test('an entry that is deleted by hand is reported, and its machine can still be reached', async () => {
  const { certlet, node } = await controlPlane()
  writeFileSync(join(certlet.dir, 'certlet.yaml'), 'version: 1\nnodes: []\n')
  expect(await reportedByDoctor(certlet)).toEqual(['node-1'])
  await certlet.ok('node remove-secrets')
  expect([keysOn(node), leftovers(certlet)]).toEqual([[], []])
})

test('a machine that another replaces gives the key back', async () => {
  const { certlet, nodes } = await controlPlane(2)
  await certlet.ok(`node bootstrap node-1 --replace --target node-2 --kubelet-port ${nodes[1].kubeletPort}`)
  expect([...nodes.map((node) => nodeHas(node, 'kubelet-ca.key')), leftovers(certlet)]).toEqual([false, true, []])
})

test('restoring an older backup keeps a later control plane on record', async () => {
  const { certlet, node, join: bootstrap } = await cluster()
  await importOk(certlet, 'other\n')
  writeFileSync(join(certlet.dir, 'state/nodes.jsonl'), '')
  const file = await backupOf(filesIn(certlet.dir))
  await bootstrap(node, '--role control-plane')
  expect((await certlet.ok(`pki restore ${file} --force`, BACKUP_ENV)).notices.join()).toContain(
    'node-1 may still hold the CA key',
  )
  await certlet.ok('node remove-secrets')
  expect(keysOn(node)).toEqual([])
})

test('a record from a newer certlet is refused before a node is forgotten', async () => {
  const certlet = await initialised()
  await importOk(certlet, 'w-1\n')
  writeFileSync(join(certlet.dir, 'state/left-secrets.json'), '{"version": 2}')
  expect(await certlet.json('node remove w-1')).toMatchObject({ exitCode: 2, error: { code: 'newer-format' } })
  expect(certlet.read('certlet.yaml')).toContain('w-1')
})
