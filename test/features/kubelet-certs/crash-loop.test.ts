import { expect, test } from 'vitest'
import { cluster, installed, outcomes, serial } from '../../support/cluster.js'
import { dieAfterStart, inStore } from '../../support/failing-kubelet.js'

const SETTLE = '--settle 4s'
const UNDONE = { exitCode: 1, nodes: [{ outcome: 'rolled-back', error: { code: 'did-not-settle' } }] }

test('the only node is watched, in a bootstrap and in a rotation, and with no systemd to ask', async () => {
  const { node, certlet, line, join } = await cluster()
  node.standIn('systemctl', '[ "$1" = restart ] && real "$@"')
  const own = await serial(node)
  dieAfterStart(node)
  expect(await certlet.json(line(node, SETTLE))).toMatchObject(UNDONE)
  expect([await serial(node), (await certlet.ok('node list')).nodes]).toEqual([own, []])

  node.atStart((pair) => pair)
  await join(node, '--settle 1s')
  expect(inStore(node, 'restart')).toBe(false)
  const good = await serial(node)
  dieAfterStart(node)
  expect(await certlet.json(`certs rotate ${SETTLE}`)).toMatchObject(UNDONE)
  expect([await serial(node), installed(node).serialNumber]).toEqual([good, good])
})

test.each(['certs rollback node-1 --force', 'node remove node-1 --restore'])('%s is watched too', async (line) => {
  const { node, certlet } = await cluster(1, { joined: true })
  const good = await serial(node)
  dieAfterStart(node)
  const error = { code: 'did-not-settle' }
  expect(await certlet.json(`${line} ${SETTLE}`)).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'failed', error }] })
  expect([await serial(node), installed(node).serialNumber]).toEqual([good, good])
})

test('a kubelet that dies on the earlier pair too is in doubt, and no other node is tried', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  dieAfterStart(nodes[0], { isBad: () => true })
  const result = await certlet.json(`certs rotate node-1 node-2 ${SETTLE}`)
  expect([outcomes(result), result.nodes[0].error.code]).toEqual([['failed', 'not-started'], 'undo-unproven'])
})

test('a node in flight is watched to the end, though the failure of another has stopped the run', async () => {
  const { nodes, certlet } = await cluster(3, { joined: true })
  nodes[1].keepOldPair()
  dieAfterStart(nodes[2])
  const result = await certlet.json(`certs rotate node-1 node-2 node-3 --max-unavailable 2 --max-failures 0 ${SETTLE}`)
  expect(result.nodes.map(({ error }) => error?.code)).toEqual([undefined, 'not-proven', 'did-not-settle'])
})

test('a rotation of the CA stops at a kubelet that does not stay up', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const good = await serial(node)
  dieAfterStart(node)
  const { exitCode, stderr } = await certlet.run('pki rotate --settle 3s')
  expect([exitCode, stderr, await serial(node)]).toEqual([1, expect.stringContaining('was restarted'), good])
})
