import { expect, test, vi } from 'vitest'
import { renewalInstructions } from '../../../src/features/ca/rotation/dependents.js'
import { createToken } from '../../../src/features/enrollment/tokens.js'
import { dial, stageOf } from '../../support/ca-rotation.js'
import { outcomes } from '../../support/cluster.js'
import { enrolledCluster } from '../../support/enrolled.js'

const BUNDLE = 'pki/kubelet-ca.crt'
const refusal = async (certlet, line) => {
  const { error } = await certlet.json(line)
  return [error?.code, error?.message.includes('node-1')]
}

test('a rotation passes over an enrolled node, and --finish waits until it is seen to have renewed', async () => {
  const { certlet, node, nodes, agent, join } = await enrolledCluster(2)
  await join(nodes[1])
  await createToken(certlet.dir, { name: 'awaited', ttlMs: 3_600_000, given: {} })
  const rotated = await certlet.ok('pki rotate')
  expect([rotated.rotation.stage, outcomes(rotated)]).toEqual(['overlap', ['rotated', 'skipped', 'skipped']])
  expect(rotated.notices).toContainEqual(expect.stringMatching(/^Still to renew: node-1\. .*agent renew/))
  expect(await refusal(certlet, 'pki rotate --finish')).toEqual(['ca-still-needed', true])

  expect((await agent.renew()).outcome).toBe('rotated')
  await node.stop()
  expect(await refusal(certlet, 'pki rotate --finish')).toEqual(['nodes-unreachable', true])
  await node.start()
  expect((await certlet.ok('pki rotate --finish')).ended).toBe('finished')
  expect([await dial(node, certlet.read(BUNDLE)), node.commands]).toEqual(['ok', 0])
})

test('without a cross-certificate the agent must hold the new CA first, and an abort waits until it has gone back', async () => {
  const { certlet, node, agent } = await enrolledCluster()
  const oldCa = certlet.read(BUNDLE)
  await certlet.ok('pki rotate --lost-key')
  expect(await refusal(certlet, 'pki rotate --clients-ready')).toEqual(['nodes-lag', true])
  expect((await agent.renew()).outcome).toBe('changed')
  await certlet.ok('pki rotate --clients-ready')
  expect((await agent.renew()).outcome).toBe('rotated')

  expect(await refusal(certlet, 'pki rotate --abort')).toEqual(['ca-still-needed', true])
  expect((await agent.renew()).outcome).toBe('rotated')
  expect((await certlet.ok('pki rotate --abort')).ended).toBe('aborted')
  expect(await dial(node, oldCa)).toBe('ok')
})

test('--compromised says what an enrolled node needs, and that repairs it', async () => {
  const { certlet, node, agent, bundle, logs } = await enrolledCluster()
  const { notices } = await certlet.ok('pki rotate --compromised')
  expect([notices, stageOf(certlet)]).toEqual([[expect.stringMatching(/node-1.*agent renew --ca-file/)], 'reissuing'])
  expect((await certlet.run('certs status')).stdout).toMatch(/For node-1, .*agent renew --ca-file/)
  // The service checks the folder once a second.
  await vi.waitUntil(() => logs.some(({ event }) => event === 'certificate-changed'), { timeout: 60_000 })
  expect((await agent.renew(['--ca-file', bundle])).outcome).toBe('rotated')
  expect((await certlet.ok('pki rotate --finish')).ended).toBe('finished')
  expect(await dial(node, certlet.read(BUNDLE))).toBe('ok')
})

test('a node whose certificate has expired is sent to enroll again, since it may not renew', () => {
  const advice = (notAfter) => {
    const state = { get: () => ({ enrollment: { current: { issuer: 'old', notAfter } } }) }
    const folder = { state, find: (name) => ({ name }) }
    return renewalInstructions(folder, [{ name: 'a', managedBy: 'agent' }], { fingerprint: 'new' }, false).join()
  }
  expect(advice('2001-01-01T00:00:00Z')).toMatch(/token create.*agent enroll/)
  expect(advice('2999-01-01T00:00:00Z')).toContain('agent renew --ca-file')
})
