import { cpSync, rmSync } from 'node:fs'
import { expect, test } from 'vitest'
import { scratch } from '../../support/cli.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxy-scene.js'

test('a checkout from before the proxy was set does not take it from the nodes', async () => {
  const { certlet, node, set } = await behindProxy(1)
  const older = scratch()
  cpSync(certlet.dir, older, { recursive: true })
  await set()
  await certlet.ok('proxy apply')
  rmSync(certlet.dir, { recursive: true })
  cpSync(older, certlet.dir, { recursive: true })

  for (const flags of ['--dry-run', ''])
    expect(await certlet.json(`proxy apply ${flags}`.trim())).toMatchObject({
      exitCode: 1,
      nodes: [{ error: { code: 'folder-behind' } }],
    })
  expect([node.restarts, passwordOf(node, 'containerd')]).toEqual([1, PASSWORD])

  await certlet.ok('proxy apply --force')
  expect(node.environment('containerd').HTTPS_PROXY).toBeUndefined()
})
