import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { serial } from '../../support/cluster.js'
import { dieAfterStart, killWhileSettling } from '../../support/failing-kubelet.js'
import {
  behindProxy,
  failKubeletRestart,
  PASSWORD,
  passwordOf,
  proxyCaFile,
  storePassword,
} from '../../support/proxied-cluster.js'

const NEXT = 'the-next'

/** A node that has the proxy, and a folder with a new password. */
async function aboutToChange() {
  const scene = await behindProxy(1)
  const { certlet, node, set, credentials } = scene
  await set()
  await certlet.ok('proxy apply')
  credentials.password = NEXT
  await storePassword(certlet, NEXT)
  const files = () => snapshot(join(node.root, 'etc/certlet'))
  const before = files()
  return {
    ...scene,
    files,
    before,
    async killKubelet() {
      node.atStart((pair) => (node.environment('kubelet').HTTPS_PROXY?.includes(NEXT) ? undefined : pair))
      await node.stop()
    },
    async expectReverted() {
      const passwords = ['containerd', 'kubelet'].map((unit) => passwordOf(node, unit))
      expect([files(), passwords, await serial(node)]).toEqual([before, [PASSWORD, PASSWORD], expect.any(String)])
    },
  }
}

test('the backup outlives a revert that fails, however often, and is put back once it can be', async () => {
  const { certlet, node, files, before, expectReverted } = await aboutToChange()
  failKubeletRestart(node, NEXT)
  node.standIn('mv', 'case $2 in *.certlet-old) exit 1 ;; esac\nreal "$@"')
  for (const _ of [1, 2]) {
    const { exitCode, nodes, stderr } = await certlet.json('proxy apply')
    expect([exitCode, nodes]).toMatchObject([1, [{ outcome: 'failed', error: { code: 'proxy-stuck' } }]])
    expect(Object.values(files())).toContain(before['proxy.env'])
    // The restart printed the password, and the transaction's record is still open.
    expect(JSON.stringify([nodes, stderr, snapshot(node.pkiDir)])).not.toContain(NEXT)
  }
  node.standIn('mv', 'real "$@"')
  expect(await certlet.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'rolled-back' }] })
  await expectReverted()
})

test("a kubelet that died after a killed run's change is brought back by its node", async () => {
  const { certlet, node, killKubelet, expectReverted } = await aboutToChange()
  await killWhileSettling(certlet, 'proxy apply --timeout 3s', node)
  await killKubelet()
  await vi.waitFor(expectReverted, 60_000)
})

test("a killed run's change is drift, and the next run reverts it if the kubelet has died", async () => {
  const { certlet, node, killKubelet, expectReverted } = await aboutToChange()
  await killWhileSettling(certlet, 'proxy apply', node)
  expect((await certlet.json('proxy show')).nodes[0].drift).toMatchObject([
    { reason: expect.stringContaining('left a backup') },
  ])
  await killKubelet()
  expect((await certlet.json('proxy apply')).nodes).toMatchObject([{ outcome: 'rolled-back' }])
  await expectReverted()
})

test('the only node is watched, and gets its proxy CA back if its kubelet keeps dying without it', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  await certlet.ok(`proxy set --ca-file ${proxyCaFile()}`)
  await certlet.ok('proxy apply')
  const files = () => snapshot(join(node.root, 'etc'))
  const before = files()
  await certlet.ok('proxy set --ca-file none')
  dieAfterStart(node, { isBad: () => !node.environment('kubelet').CERTLET_PROXY_CA })
  expect(await certlet.json('proxy apply --settle 3s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back' }],
  })
  expect([files(), await serial(node)]).toEqual([before, expect.any(String)])
  expect(node.environment('kubelet')).toHaveProperty('CERTLET_PROXY_CA')
})
