import { join } from 'node:path'
import { expect, test } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { put } from '../../support/kubelet-files.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxied-cluster.js'

test('a departing node that must not be restarted loses its files, and the copy in its processes is named', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  await certlet.ok('proxy apply')
  put(node, 'run/containerd.properties', 'KillMode=control-group\n')
  const { stderr } = await certlet.json('node remove node-1')
  expect(stderr).toContain("its running units keep the proxy's password")
  expect(JSON.stringify(snapshot(join(node.root, 'etc')))).not.toContain('hunter2')
  expect([node.restarts, passwordOf(node, 'containerd')]).toEqual([1, PASSWORD])
})
