import { readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { agentOn } from '../../../support/agent.js'
import { initialised } from '../../../support/cli.js'
import { startProxy } from '../../../support/proxy.js'
import { startSandbox } from '../../../support/sandbox.js'
import { startEnrollment } from '../../../support/service.js'

test('a node enrolls through a proxy, renews with no environment, learns a new password, and forgets the proxy', async () => {
  const credentials = { user: 'node', password: 's3cret @:$"\\' }
  const hosts = { 'enroll.test': '127.0.0.1' }
  const [box, certlet, proxy] = await Promise.all([startSandbox(), initialised(), startProxy({ credentials, hosts })])
  onTestFinished(box.close)
  onTestFinished(proxy.close)
  const [node] = box.nodes
  const entry = `{ name: node-1, target: 127.0.0.1, kubeletPort: ${node.kubeletPort} }`
  writeFileSync(join(certlet.dir, 'certlet.yaml'), `version: 1\nnodes:\n  - ${entry}\n`)
  const [service, token] = await Promise.all([
    startEnrollment(certlet, ['--san', 'enroll.test', '--san', '127.0.0.1']),
    certlet.run('token create node-1'),
  ])
  const agent = agentOn(node)
  const state = join(agent.stateDir, 'agent.json')
  const enroll = (server, env) =>
    agent.enroll(['--server', server, '--ca-pin', service.pins[0], '--token-file', '-'], { input: token.stdout, env })
  const behind = () => ({ HTTPS_PROXY: proxy.url.replace('//', `//node:${credentials.password}@`) })

  const named = service.url.replace('127.0.0.1', 'enroll.test')
  const enrolled = await enroll(named, behind())
  expect(enrolled).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: (await node.served()).serialNumber })
  expect(statSync(state).mode & 0o777).toBe(0o600)

  credentials.password = 's3cret-2'
  const stale = await agent.renew()
  expect(stale).toMatchObject({ exitCode: 1, error: { code: 'proxy-credentials' } })
  expect(stale.error.message).toContain(`through the proxy ${proxy.url} (from ${state})`)
  expect(stale.error.hint).toContain('HTTPS_PROXY')
  expect(proxy.refused).toHaveLength(1)
  expect((await agent.renew([], { env: behind() })).exitCode).toBe(0)
  const renewed = await agent.renew('--force')
  expect(renewed).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: (await node.served()).serialNumber })
  expect(JSON.stringify([enrolled, stale, renewed, service.logs])).not.toContain('s3cret')

  // An enrolled node needs no credential for these, and another name does.
  const remembered = () => JSON.parse(readFileSync(state, 'utf8')).proxy
  const direct = await agent.enroll(['--server', service.url], { env: { NO_PROXY: '*' } })
  expect([direct.exitCode, remembered()]).toEqual([0, undefined])
  const stranger = await agent.enroll('--name node-2')
  expect(stranger).toMatchObject({ exitCode: 2, error: { message: expect.stringContaining('no credential') } })
  expect((await agent.renew(['--server', named], { env: behind() })).exitCode).toBe(0)
  expect(remembered()).toBeUndefined()
  expect(await agent.enroll([], { env: behind() })).toMatchObject({ exitCode: 0, outcome: 'skipped' })
  expect(remembered()).toBe(behind().HTTPS_PROXY)
})
