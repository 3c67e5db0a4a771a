import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { dieAfterStart } from '../../../support/failing-kubelet.js'
import { scene } from './scene.js'

test('a kubelet that dies soon after each start undoes an enrollment', async () => {
  const { node, agent, line, serial } = await scene()
  const own = await serial()
  dieAfterStart(node)
  const undone = { exitCode: 1, outcome: 'rolled-back', error: { code: 'did-not-settle' } }
  expect(await agent.enroll(line, { env: { CERTLET_SETTLE: '5s' } })).toMatchObject(undone)
  expect(await serial()).toBe(own)
})

test('a stopped kubelet is a failure once its host has joined', async () => {
  const { node, agent, enroll } = await scene()
  await node.stop()
  expect(await enroll()).toMatchObject({ exitCode: 0, outcome: 'installed' })
  mkdirSync(join(node.root, 'etc/kubernetes'), { recursive: true })
  writeFileSync(join(node.root, 'etc/kubernetes/kubelet.conf'), 'kind: Config\n')
  expect(await agent.renew()).toMatchObject({ exitCode: 1, outcome: 'skipped', error: { code: 'kubelet-down' } })
})
