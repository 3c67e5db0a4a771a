import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cluster, installed, nodeHas, outcomes, serial, statuses } from '../../support/cluster.js'
import { put } from '../../support/kubelet-files.js'

// A run that waited for this would never end.
const NO_WAIT = '--settle 1h'

const reloaded = ({ nodes }) => nodes.map((node) => node.reloaded)

async function reloadingNode() {
  const scene = await cluster()
  await scene.node.reloadPairs()
  await scene.join(scene.node)
  return scene
}

/** Returns how many handshakes the node has made with its own kubelet since. */
function countHandshakes(node) {
  put(node, 'handshakes', '')
  const log = join(node.root, 'handshakes')
  node.standIn('openssl', `[ "$1" != s_client ] || echo >>${log}\nreal "$@"`)
  return () => readFileSync(log, 'utf8').length
}

test('a kubelet that reloads is bootstrapped, rotated and rolled back with no restart and no wait', async () => {
  const { node, certlet } = await reloadingNode()
  const first = await serial(node)
  const { stderr } = await certlet.run(`certs rotate ${NO_WAIT}`)
  expect(stderr).toMatch(/node-1: rotated, .*reloaded with no restart, proven by/)
  expect(await serial(node)).not.toBe(first)
  expect(await statuses(certlet)).toEqual(['ok'])

  expect(reloaded(await certlet.ok(`certs rollback node-1 ${NO_WAIT}`))).toEqual([true])
  expect([await serial(node), node.restarts]).toEqual([first, 0])
  expect([nodeHas(node, 'certlet/restart'), nodeHas(node, 'certlet/nudge')]).toEqual([false, false])
})

test('a staged pair is not served, and the next rotation still reloads', async () => {
  const { node, certlet } = await reloadingNode()
  const served = await serial(node)
  expect(outcomes(await certlet.ok('certs rotate --no-restart'))).toEqual(['installed'])
  expect([await serial(node), await statuses(certlet)]).toEqual([served, ['stale']])

  await certlet.ok('certs rotate')
  expect([await serial(node), node.restarts]).toEqual([installed(node).serialNumber, 0])
})

test('the first node of each version decides, and one that fails to reload is still restarted', async () => {
  const { nodes, certlet } = await cluster(5, { joined: true })
  for (const node of nodes.slice(2)) await node.setVersion('v1.36.0')
  for (const node of [nodes[2], nodes[4]]) await node.reloadPairs()
  const [handshakes, before] = [nodes.map(countHandshakes), nodes.map((node) => node.restarts)]
  const result = await certlet.ok('certs rotate --max-unavailable 1')
  expect(reloaded(result)).toEqual([false, false, true, false, true])
  expect(handshakes.map((count) => count())).toEqual([1, 0, 1, 1, 1])
  expect(nodes.map((node, index) => node.restarts - before[index])).toEqual([1, 1, 0, 1, 0])
})

test('a reload that only the node sees is no proof', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const [before, restarts] = [await serial(node), node.restarts]
  node.standIn('openssl', `[ "$1" != s_client ] || exec cat ${node.pkiDir}/kubelet.crt\nreal "$@"`)
  const { nodes } = await certlet.json('certs rotate')
  expect(nodes).toMatchObject([{ outcome: 'rolled-back', reloaded: false, error: { code: 'not-proven' } }])
  expect([await serial(node), installed(node).serialNumber, node.restarts]).toEqual([before, before, restarts])
})

test('a kubelet that reloaded unseen, and cannot be restarted, is taken back to its earlier pair', async () => {
  const { node, certlet } = await reloadingNode()
  const first = await serial(node)
  await certlet.ok('certs rotate')
  const second = await serial(node)
  node.standIn('openssl', '[ "$1" != s_client ] && real "$@"')
  node.standIn('systemctl', '[ "$1" != restart ] && real "$@"')
  // A rollback deletes no pair when it is undone, so nothing else would make the kubelet read its files.
  const { nodes } = await certlet.json('certs rollback node-1')
  expect(nodes[0].error.code).toBe('restart-failed')
  expect([first === second, await serial(node), installed(node).serialNumber]).toEqual([false, second, second])
})

test('after a restart that nobody watched, the kubelet is restarted although it reloads', async () => {
  const { node, certlet } = await reloadingNode()
  put(node, 'var/lib/kubelet/pki/certlet/restart', 'unsettled run id none boot:1\n')
  expect(reloaded(await certlet.ok('certs rotate'))).toEqual([false])
  expect(reloaded(await certlet.ok('certs rotate'))).toEqual([true])
  expect(node.restarts).toBe(1)
})
