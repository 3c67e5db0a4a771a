import { existsSync, lstatSync, readdirSync, rmSync } from 'node:fs'
import { join as joinPath } from 'node:path'
import { expect, test } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { cluster, installed, nodeHas, pairMatches, serial, statuses } from '../../support/cluster.js'

const recorded = async (certlet) => (await certlet.ok('node list')).nodes.map(({ name }) => name)

test('edit changes the entry alone, and the next rotation follows it', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const { commands } = node
  const before = snapshot(certlet.dir)
  await certlet.ok('node edit node-1 --extra-sans a.example.com --dry-run')
  expect(snapshot(certlet.dir)).toEqual(before)
  const { changes } = await certlet.ok('node edit node-1 --extra-sans a.example.com --user root')
  expect(changes).toContainEqual({ field: 'extraSans', from: [], to: ['a.example.com'] })
  expect((await certlet.ok('node edit node-1 --unset user')).nodes).toMatchObject([
    { user: null, extraSans: ['a.example.com'] },
  ])
  expect([node.commands, await statuses(certlet)]).toEqual([commands, ['san-drift']])
})

test('a change of role hands the CA key over and takes it back, with no restart', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  await certlet.ok('node edit node-1 --role control-plane')
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(true)
  await node.sshdDown()
  expect(await certlet.json('node edit node-1 --role worker')).toMatchObject({
    exitCode: 1,
    error: { message: expect.stringContaining('still holds the CA key') },
  })
  await node.sshdUp()
  await certlet.ok('node edit node-1 --role worker')
  expect([nodeHas(node, 'kubelet-ca.key'), node.restarts]).toEqual([false, 1])
})

test('remove takes the CA key back, but not its last known copy; a dead node goes with a warning', async () => {
  const { nodes, certlet, join } = await cluster(2)
  for (const node of nodes) await join(node, '--role control-plane')
  const served = await serial(nodes[0])
  rmSync(joinPath(certlet.dir, 'pki/kubelet-ca.key'))
  expect(await certlet.json('node remove node-1 node-2')).toMatchObject({ exitCode: 2, error: { code: 'last-ca-key' } })
  await certlet.ok('node remove node-1')
  expect([nodeHas(nodes[0], 'kubelet-ca.key'), await serial(nodes[0])]).toEqual([false, served])

  await nodes[1].sshdDown()
  expect(await certlet.json('node remove node-2 --restore --force')).toMatchObject({ exitCode: 1, removed: [] })
  expect((await certlet.ok('node remove node-2 --force')).stderr).toContain('may still hold the CA key')
  expect(await recorded(certlet)).toEqual([])
})

test('--restore leaves exactly the files that were there before', async () => {
  const { node, certlet, join } = await cluster()
  const before = [snapshot(node.pkiDir), await serial(node)]
  await join(node, '--role control-plane')
  await certlet.ok('certs rotate')
  await certlet.ok('node remove node-1 --restore')
  expect([snapshot(node.pkiDir), await serial(node)]).toEqual(before)
  expect(existsSync(joinPath(node.root, 'etc/kubernetes/pki/kubelet-ca.crt'))).toBe(false)
  expect(await recorded(certlet)).toEqual([])
})

test('--restore lets a kubelet that never had a pair of its own sign one', async () => {
  const { node, certlet, join } = await cluster()
  await node.stop()
  rmSync(node.pkiDir, { recursive: true })
  await join(node)
  await node.start()
  await certlet.ok('node remove node-1 --restore')
  expect(readdirSync(node.pkiDir).sort()).toEqual(['kubelet.crt', 'kubelet.key'])
  expect([lstatSync(joinPath(node.pkiDir, 'kubelet.crt')).isFile(), pairMatches(node)]).toEqual([true, true])
  expect((await node.served()).issuer).toBe(installed(node).subject)
})

test('a node that refuses its own pair stays recorded, and on its certificate', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  node.refuseNewPairs()
  expect(await certlet.json('node remove node-1 --restore --timeout 3s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'failed' }],
  })
  expect(await statuses(certlet)).toEqual(['ok'])
})
