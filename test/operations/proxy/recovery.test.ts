import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { serial } from '../../support/cluster.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxy-scene.js'

const NEXT = 'the-next'

/** A node that has the proxy, and a folder with a new password. */
async function aboutToChange() {
  const scene = await behindProxy(1)
  const { certlet, node, set, credentials } = scene
  await set()
  await certlet.ok('proxy apply')
  credentials.password = NEXT
  await certlet.ok('proxy set --password-stdin', {}, { input: NEXT })
  const failOnNext = () =>
    node.atStart((pair) => (node.environment('kubelet').HTTPS_PROXY?.includes(NEXT) ? undefined : pair))
  return { ...scene, failOnNext, files: () => snapshot(join(node.root, 'etc/certlet')) }
}

test('the backup outlives a revert that fails, however often, and is put back once it can be', async () => {
  const { certlet, node, failOnNext, files } = await aboutToChange()
  const before = files()
  failOnNext()
  node.standIn('mv', 'case $2 in *.certlet-old) exit 1 ;; esac\nreal "$@"')
  for (const _ of [1, 2]) {
    expect(await certlet.json('proxy apply --timeout 4s')).toMatchObject({
      exitCode: 1,
      nodes: [{ outcome: 'failed' }],
    })
    expect(Object.values(files())).toContain(before['proxy.env'])
  }
  node.standIn('mv', 'real "$@"')
  expect(await certlet.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'rolled-back' }] })
  expect([files(), passwordOf(node, 'kubelet'), await serial(node)]).toEqual([before, PASSWORD, expect.any(String)])
})

test("a kubelet that died after a killed run's change is brought back by the next run", async () => {
  const { certlet, node, failOnNext, files } = await aboutToChange()
  const before = files()
  const running = certlet.run('proxy apply --settle 5m')
  const lock = join(node.pkiDir, 'certlet/lock')
  const isUnlocked = () => !Object.hasOwn(snapshot(join(lock, '..')), 'lock')
  await vi.waitUntil(() => node.restarts === 2 && isUnlocked(), 60_000)
  running.kill('SIGKILL')
  await running
  failOnNext()
  await node.stop()
  expect((await certlet.json('proxy apply')).nodes).toMatchObject([{ outcome: 'rolled-back' }])
  expect([files(), passwordOf(node, 'kubelet'), await serial(node)]).toEqual([before, PASSWORD, expect.any(String)])
})
