import { rmSync } from 'node:fs'
import { expect, test } from 'vitest'
import { onNode } from '../../support/cluster.js'
import { checkoutOf } from '../../support/joined.js'
import { behindProxy } from '../../support/proxied-cluster.js'

test("an older checkout undoes neither a colleague's proxy, nor a change of it, nor its removal", async () => {
  const { certlet, node, set } = await behindProxy(1)
  const expectRefused = async (stale, what) => {
    const [before, restarts] = [node.environment('kubelet'), node.restarts]
    const error = { code: 'folder-behind', message: expect.stringContaining(what) }
    for (const flag of ['', ' --dry-run'])
      expect(await stale.json(`proxy apply${flag}`)).toMatchObject({ exitCode: 1, nodes: [{ error }] })
    expect([node.environment('kubelet'), node.restarts]).toEqual([before, restarts])
  }
  const withNone = checkoutOf(certlet)
  await set()
  await certlet.ok('proxy apply')
  await expectRefused(withNone, 'changed')

  const withFirst = checkoutOf(certlet)
  await certlet.ok('proxy set --no-proxy registry.example.com')
  await certlet.ok('proxy apply')
  await withFirst.ok('proxy set --keep-credentials')
  await expectRefused(withFirst, 'changed')

  await certlet.ok('certs rotate')
  await certlet.ok('node remove node-1')
  await expectRefused(withFirst, 'removed')
  await withFirst.ok('proxy apply --force')
  expect(node.environment('kubelet').HTTPS_PROXY).toContain('@')
})

test('a node with no note keeps its proxy from a checkout that never had one', async () => {
  const { certlet, node, set } = await behindProxy(1)
  const stale = checkoutOf(certlet)
  await set()
  await certlet.ok('proxy apply')
  rmSync(onNode(node, 'certlet/proxy-settings'))
  expect(await stale.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'folder-behind' } }] })
})

test('a change that fails after a removal can be tried again', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await certlet.ok('certs rotate')
  await set()
  for (const command of ['proxy apply', 'proxy unset', 'proxy apply']) await certlet.ok(command)
  await set()
  node.atStart((pair) => (node.environment('kubelet').HTTPS_PROXY ? undefined : pair))
  expect(await certlet.json('proxy apply --timeout 4s')).toMatchObject({ nodes: [{ outcome: 'rolled-back' }] })
  node.atStart((pair) => pair)
  await certlet.ok('proxy apply')
})
