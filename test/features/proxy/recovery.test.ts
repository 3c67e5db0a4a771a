import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { serial } from '../../support/cluster.js'
import { dieAfterStart, killWhileSettling } from '../../support/failing-kubelet.js'
import { put } from '../../support/kubelet-files.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxied-cluster.js'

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

test("a kubelet that died after a killed run's change is brought back by its node", async () => {
  const { certlet, node, failOnNext, files } = await aboutToChange()
  const before = files()
  await killWhileSettling(certlet, 'proxy apply --timeout 5s', node)
  failOnNext()
  await node.stop()
  await vi.waitFor(async () => {
    expect([files(), passwordOf(node, 'kubelet'), await serial(node)]).toEqual([before, PASSWORD, expect.any(String)])
  }, 60_000)
})

test('a change that was never concluded is undone by the next run, which starts the kubelet', async () => {
  const { certlet, node, failOnNext, files } = await aboutToChange()
  const before = files()
  node.standIn('rm', 'case $* in *certlet-unproven) exit 1 ;; esac\nreal "$@"')
  expect((await certlet.json('proxy apply')).nodes).toMatchObject([{ error: { code: 'backup-left' } }])
  node.standIn('rm', 'real "$@"')
  failOnNext()
  await node.stop()
  expect((await certlet.json('proxy apply')).nodes).toMatchObject([{ outcome: 'rolled-back' }])
  expect([files(), passwordOf(node, 'kubelet'), await serial(node)]).toEqual([before, PASSWORD, expect.any(String)])
})

test('the only node is watched, and goes back if its kubelet keeps dying', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  dieAfterStart(node, { isBad: () => Boolean(node.environment('kubelet').HTTPS_PROXY) })
  expect(await certlet.json('proxy apply --settle 4s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back' }],
  })
  expect([node.environment('kubelet').HTTPS_PROXY, await serial(node)]).toEqual([undefined, expect.any(String)])
})

test('a joined node whose kubelet is stopped gets the files, and is no success', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  put(node, 'etc/kubernetes/kubelet.conf', 'kind: Config\n')
  await node.stop()
  expect(await certlet.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'kubelet-down' } }] })
  expect(passwordOf(node, 'containerd')).toBe(PASSWORD)
})
