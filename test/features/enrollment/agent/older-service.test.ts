import { cpSync } from 'node:fs'
import { expect, test } from 'vitest'
import { cli } from '../../../support/cli.js'
import { scene, serviceOn } from './scene.js'

test('a service that missed pki rotate --abort cannot bring the abandoned CA back', async () => {
  const { certlet, agent, enroll, ca, onNode, state, serial } = await scene()
  await enroll()
  await certlet.ok('pki rotate')
  await agent.renew()
  const older = cli()
  cpSync(certlet.dir, older.dir, { recursive: true, filter: (path) => !/\.certlet\./.test(path) })
  await certlet.run('pki rotate --abort')
  await agent.renew()
  await certlet.ok('pki rotate --abort')
  await agent.renew()
  const before = [ca(), state(), await serial()]

  const { url } = await serviceOn(older)
  expect(await agent.renew(['--server', url])).toMatchObject({ exitCode: 1, error: { code: 'folder-behind' } })
  expect([onNode('kubelet-ca.crt'), state(), await serial()]).toEqual(before)
})
