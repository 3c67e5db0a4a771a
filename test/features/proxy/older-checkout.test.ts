import { expect, test } from 'vitest'
import { nodeHas } from '../../support/cluster.js'
import { killWhileSettling } from '../../support/failing-kubelet.js'
import { checkoutOf } from '../../support/joined.js'
import { behindProxy, failKubeletRestart } from '../../support/proxied-cluster.js'

test("an older checkout undoes neither a colleague's proxy, nor a change of it, nor its removal", async () => {
  const { certlet, node, set } = await behindProxy(1, { runtime: false })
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

test("a checkout that never had a proxy does not remove a colleague's, even one that is unfinished and has no digest", async () => {
  const { certlet, node, set } = await behindProxy(1)
  const stale = checkoutOf(certlet)
  await set()
  await killWhileSettling(certlet, 'proxy apply', node)
  expect(nodeHas(node, 'certlet/proxy-settings')).toBe(false)
  expect(await stale.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'folder-behind' } }] })
  expect(node.environment('kubelet').HTTPS_PROXY).toContain('@')
})

test('a change that fails after a removal can be tried again', async () => {
  const { certlet, node, set } = await behindProxy(1, { runtime: false })
  await certlet.ok('certs rotate')
  await set()
  for (const command of ['proxy apply', 'proxy unset', 'proxy apply']) await certlet.ok(command)
  await set()
  failKubeletRestart(node, 'HTTPS_PROXY')
  expect(await certlet.json('proxy apply')).toMatchObject({ nodes: [{ outcome: 'rolled-back' }] })
  node.standIn('systemctl', 'real "$@"')
  await certlet.ok('proxy apply')
})
