import { expect, test, vi } from 'vitest'
import { cluster, serial } from '../../support/cluster.js'
import { dieAfterStart, isNewPair, killWhileSettling } from '../../support/failing-kubelet.js'

test('a resumed run watches the node that was in flight, and takes it back to the last good pair', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const good = await serial(node)
  const isBad = isNewPair(node)
  await killWhileSettling(certlet, 'certs rotate --timeout 10m', node)
  dieAfterStart(node, { isBad })
  await node.restart()
  expect(await certlet.json('certs rotate --resume --settle 4s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back', error: { code: 'did-not-settle' } }],
  })
  expect(await serial(node)).toBe(good)
})

test('with the operator gone, the node undoes the change by itself, and a rollback then goes no further', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const good = await serial(node)
  await killWhileSettling(certlet, 'certs rotate --timeout 5s', node)
  await node.stop()
  await vi.waitFor(async () => expect(await serial(node)).toBe(good), 120_000)
  expect((await certlet.ok('certs rollback node-1')).nodes).toMatchObject([{ outcome: 'rolled-back', serial: good }])

  // A resumed run must not report success for a rollback that the node has undone.
  await killWhileSettling(certlet, 'certs rollback node-1 --force --timeout 5s', node)
  await node.stop()
  await vi.waitFor(async () => expect(await serial(node)).toBe(good), 120_000)
  expect((await certlet.json('certs rollback --resume')).nodes).toMatchObject([{ error: { code: 'did-not-settle' } }])
})
