import { X509Certificate } from 'node:crypto'
import { existsSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { certificatesIn, dial } from '../../../support/ca-rotation.js'
import { snapshot } from '../../../support/cli.js'
import { scene, serviceOn } from './scene.js'
import { lossyRelay } from './stand-in-service.js'

test('a node enrolls once, renews on demand, follows a move, and is told when it was removed', async () => {
  const { node, certlet, service, agent, enroll, tokenFile, ca, onNode, state, serial } = await scene()
  const untouched = snapshot(node.pkiDir)
  expect((await enroll('--dry-run')).plan).toContain(
    'restart the kubelet unless it reloads the pair, and prove what it serves',
  )
  expect([snapshot(node.pkiDir), existsSync(agent.stateDir)]).toEqual([untouched, false])

  const enrolled = await enroll()
  expect(enrolled).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial(), warnings: [] })
  expect([await dial(node, ca()), onNode('kubelet-ca.crt')]).toEqual(['ok', ca()])
  expect(existsSync(join(node.pkiDir, 'kubelet-ca.key'))).toBe(false)
  expect(statSync(join(agent.stateDir, 'agent.json')).mode & 0o777).toBe(0o600)
  expect(state()).not.toMatch(/certlet1\.|PRIVATE/)

  rmSync(tokenFile)
  const before = [snapshot(node.pkiDir), state(), 1]
  for (const again of await Promise.all([enroll(), agent.renew()])) {
    expect(again).toMatchObject({ exitCode: 0, outcome: 'skipped' })
  }
  expect([snapshot(node.pkiDir), state(), node.restarts]).toEqual(before)

  const mistyped = await agent.renew('--force --restart-command false')
  expect([mistyped.outcome, mistyped.error.hint]).toEqual(['rolled-back', expect.stringContaining('--restart-command')])
  expect(mistyped.error.hint).not.toContain('certlet.yaml')
  const key = onNode('kubelet.key')
  expect(await agent.renew('--force')).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial() })
  expect(onNode('kubelet.key')).not.toBe(key)

  await service.stop()
  const moved = await serviceOn(certlet)
  expect((await agent.renew(['--server', moved.url, '--ca-pin', moved.pins[0]])).exitCode).toBe(0)

  await certlet.ok('node remove node-1')
  const { exitCode, error } = await agent.renew()
  expect([exitCode, error.hint]).toEqual([1, expect.stringContaining('certlet token create node-1')])
})

test('a pair that the kubelet refuses is undone, and not tried again and again', async () => {
  const { node, certlet, service, agent, enroll, newToken, serial } = await scene()
  const own = await serial()
  node.keepOldPair()
  const refused = await enroll('--timeout', '60s')
  expect(refused).toMatchObject({ exitCode: 1, outcome: 'rolled-back', error: { code: 'not-proven' } })
  expect([refused.error.hint, await serial()]).toEqual([expect.stringContaining('token is spent'), own])
  await vi.waitFor(() => expect(JSON.stringify(service.logs)).toContain('shows another certificate'), 30_000)
  expect(certlet.read('certlet.yaml')).not.toContain('managedBy')
  expect(snapshot(join(node.root, 'etc/systemd/system'))).toEqual({})

  node.keepOldPair(false)
  await newToken()
  const { outcome } = await enroll('--no-restart')
  const restarts = node.restarts
  expect(await agent.renew()).toMatchObject({ exitCode: 0, detail: expect.stringContaining('next restart') })
  expect([outcome, await serial(), node.restarts]).toEqual(['installed', own, restarts])

  // This goes back to the served pair, so the key that the service knows is no longer the installed one.
  node.keepOldPair()
  expect(await agent.renew('--force')).toMatchObject({ exitCode: 1, outcome: 'rolled-back' })
  expect(await agent.renew()).toMatchObject({ exitCode: 1, serial: own, error: { code: 'renewal-paused' } })
  expect(node.restarts).toBe(restarts + 2)

  node.keepOldPair(false)
  expect(await agent.renew('--force')).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial() })
})

test('a node whose agent is killed during the switch can renew', async () => {
  const { node, agent, line, ca, onNode } = await scene()
  const [begun, goOn] = [join(node.root, 'begun'), join(node.root, 'go-on')]
  const hold = `touch ${begun}; while [ -e ${begun} ] && [ ! -e ${goOn} ]; do sleep 0.05; done`
  node.standIn('systemctl', `[ "$1" != restart ] || { ${hold}; }\nreal "$@"`)
  const running = agent.start('enroll', line)
  await vi.waitFor(() => statSync(begun), 100_000)
  running.kill('SIGKILL')
  await running
  writeFileSync(goOn, '')
  await vi.waitFor(async () => expect(await dial(node, ca())).toBe('ok'), 100_000)
  expect(existsSync(join(node.root, 'run/certlet-agent.timer.active'))).toBe(true)
  expect(await agent.renew()).toMatchObject({ exitCode: 0, outcome: 'changed' })
  expect([onNode('kubelet-ca.crt'), node.restarts]).toEqual([ca(), 1])
})

test('the agent follows a CA rotation, and drops the retired CA', async () => {
  const { node, certlet, agent, enroll, ca, onNode, state } = await scene()
  await enroll()
  const old = ca()
  await certlet.run('pki rotate')
  const outcomes = (await Promise.all([agent.renew(), agent.renew()])).map(({ outcome }) => outcome)
  expect([outcomes.sort(), node.restarts]).toEqual([['rotated', 'skipped'], 2])
  expect(certificatesIn(onNode('kubelet-ca.crt'))).toHaveLength(2)

  await certlet.ok('pki rotate --finish')
  expect(await agent.renew()).toMatchObject({ exitCode: 0 })
  expect(new X509Certificate(ca()).fingerprint).not.toBe(new X509Certificate(old).fingerprint)
  expect([await dial(node, ca()), onNode('kubelet-ca.crt'), JSON.parse(state()).trust.cas]).toEqual(['ok', ca(), ca()])
})

test('a renewal whose answer is lost is asked for again, with another key', async () => {
  const { node, service, agent, enroll, ca, serial } = await scene()
  await enroll()
  let renewals = 0
  const way = await lossyRelay(service.url, ca(), (path) => path === '/v1/renew' && ++renewals === 1)
  const renewed = await agent.renew(['--force', ...way])
  expect(renewed).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial() })
  expect([renewals > 1, node.restarts]).toEqual([true, 2])
})
