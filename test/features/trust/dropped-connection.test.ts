import { existsSync } from 'node:fs'
import { expect, test, vi } from 'vitest'
import { injectFaults } from '../../support/transaction-faults.js'
import { controlPlanes, outcomes, verifying } from './scene.js'

test('a connection that drops during the proof is made again', async () => {
  const { trust, node, plane } = await controlPlanes()
  const { dropConnection } = injectFaults(node)
  node.standIn(
    'curl',
    `cd "$CERTLET_SANDBOX_ROOT/run"
    case $* in */proxy/*) : >proving; until [ -e dropped ]; do sleep 0.05; done ;; esac
    printf 'HTTP/1.1 200 OK'`,
  )
  const running = trust('apply')
  await vi.waitUntil(() => existsSync(plane.path('run/proving')), 60_000)
  dropConnection()
  plane.write('run/dropped', '')
  expect([outcomes(await running), plane.starts]).toEqual([['changed'], 2])
})

test('a connection that drops before the script has its lock is not taken for a revert', async () => {
  const { trust, node, plane } = await controlPlanes()
  const faults = injectFaults(node)
  faults.strike('connection', 1)
  const running = trust('apply')
  await vi.waitUntil(faults.wasReached, 60_000)
  expect(faults.steps()).toEqual(['a new script'])
  faults.dropConnection()
  // The first script stays where it is until the command has ended.
  const report = await running
  await faults.atStep(() => {})
  await faults.scriptsEnded()
  expect([outcomes(report), verifying(plane.manifest()), plane.starts]).toEqual([['changed'], true, 2])
})
