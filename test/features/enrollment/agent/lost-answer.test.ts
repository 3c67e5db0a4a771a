import { existsSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { prepareClient } from '../../../../src/features/enrollment/agent/client-credentials.js'
import { PendingKeys } from '../../../../src/features/enrollment/agent/state.js'
import { generateKey } from '../../../../src/lib/x509/keys.js'
import { isRequestFor } from '../../../../src/lib/x509/request.js'
import { scratch } from '../../../support/cli.js'
import { scene } from './scene.js'
import { lossyRelay } from './stand-in-service.js'

test("an enrollment whose answers are lost succeeds in a second run, and by that run's own retry", async () => {
  const { service, agent, tokenFile, ca, serial } = await scene()
  let calls = 0
  const way = await lossyRelay(service.url, ca(), (path) => path === '/v1/enroll' && ++calls <= 2)
  const line = [...way, '--token-file', tokenFile]
  expect(await agent.enroll([...line, '--wait-timeout', '0'])).toMatchObject({ exitCode: 1, outcome: 'failed' })
  expect(statSync(join(agent.stateDir, 'enrolling.json')).mode & 0o777).toBe(0o600)

  expect(await agent.enroll(line)).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial() })
  expect([calls, readdirSync(agent.stateDir)]).toEqual([3, ['agent.json']])
  expect(await agent.renew()).toMatchObject({ exitCode: 0, outcome: 'skipped' })
})

test('a plain refusal leaves no key behind', async () => {
  const { certlet, agent, enroll } = await scene()
  await certlet.ok('token revoke node-1')
  expect((await enroll()).error.code).toBe('credential-revoked')
  expect(existsSync(join(agent.stateDir, 'enrolling.json'))).toBe(false)
})

test("the client certificate's key is kept too, for the same name alone", async () => {
  const [dir, serving, client] = [scratch(), await generateKey('p256'), await generateKey('p256')]
  new PendingKeys(dir, 'a').save({ serving, client })
  const paths = { name: 'a', pkiDir: dir, kubeconfigPath: join(dir, 'kubelet.conf') }
  const { request } = await prepareClient(paths, new PendingKeys(dir, 'a').earlier.client)
  expect([isRequestFor(request, client), new PendingKeys(dir, 'b').earlier]).toEqual([true, undefined])
})
