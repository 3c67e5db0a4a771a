import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { verifyGrant } from '../../../../src/features/enrollment/agent/answers.js'
import { StateFile } from '../../../../src/features/enrollment/agent/state.js'
import { tokenProver } from '../../../../src/features/enrollment/attestors/token.js'
import { agentOn } from '../../../support/agent.js'
import { scratch, snapshot } from '../../../support/cli.js'
import { opensslKey, opensslRequest } from '../../../support/openssl.js'
import { startSandbox } from '../../../support/sandbox.js'
import { IDENTITY, newCa, serverPair, standInService } from './stand-in-service.js'

const token = `certlet1.${'a'.repeat(12)}.${'b'.repeat(64)}.node-1`
const [ca, other] = [newCa(), newCa()]

function saved(content) {
  const path = join(scratch(), 'file')
  writeFileSync(path, content)
  return path
}

test.each([
  ['no line end', token],
  ['a BOM, CRLF and blank lines', `\ufeff\r\n ${token} \r\n\r\n`],
  ['UTF-16', Buffer.from(`\ufeff${token}\r\n`, 'utf16le')],
])('a token file with %s is read', async (_, content) => {
  const prover = tokenProver(saved(content))
  expect([prover.name, await prover.prove()]).toEqual(['node-1', { token }])
})

test('what is no token file is refused, and never quoted', () => {
  for (const path of [saved(''), saved(token.slice(1)), saved(`${token}\n${token}`), token]) {
    expect(() => tokenProver(path)).toThrow(
      expect.objectContaining({ code: 'bad-token-file', exitCode: 2, message: expect.not.stringContaining('bbbb') }),
    )
  }
})

test('a state file that is newer or damaged is refused', () => {
  const file = new StateFile(scratch())
  writeFileSync(file.path, '{"version": 2}')
  expect(() => file.read()).toThrow('newer than this certlet reads')
  writeFileSync(file.path, '{"version": 1')
  expect(() => file.read()).toThrow('is damaged')
})

test('a grant must be for this key and name, and lead to its bundle', () => {
  const leaf = serverPair(ca, 'DNS:node-1')
  const [grant, request] = [{ name: 'node-1', chain: leaf.pem, bundle: ca.pem }, opensslRequest(leaf.key)]
  expect(verifyGrant(grant, 'node-1', request)[0].pem).toBe(leaf.pem)
  expect(() => verifyGrant(grant, 'node-1', opensslRequest(opensslKey()))).toThrow("not for this node's key")
  expect(() => verifyGrant({ ...grant, name: 'node-2' }, 'node-2', request)).toThrow('not for "node-2"')
  expect(() => verifyGrant({ ...grant, bundle: other.pem }, 'node-1', request)).toThrow('clients would reject')
  expect(() => verifyGrant({ ...grant, bundle: leaf.pem }, 'node-1', request)).toThrow('not a CA')
  expect(() => verifyGrant({ ...grant, chain: '' }, 'node-1', request)).toThrow('holds 0 certificates')
})

test('the guards come before the token is sent, and a wrong grant changes nothing', async () => {
  const box = await startSandbox()
  onTestFinished(box.close)
  const [node] = box.nodes
  const agent = agentOn(node)
  const grant = { name: 'node-1', chain: serverPair(ca, 'DNS:node-1').pem, controlPlane: false, leftOut: [] }
  const service = await standInService(serverPair(ca, `IP:127.0.0.1,${IDENTITY}`), '', () => ({
    body: { ...grant, challenge: 'c', keyType: 'p256', bundle: ca.pem },
  }))
  const enroll = async (flags) => (await agent.enrollWithToken(service.url, saved(ca.pem), token, flags)).error.code

  const env = { NODE_TLS_REJECT_UNAUTHORIZED: '0', NODE_EXTRA_CA_CERTS: saved(ca.pem) }
  const misled = ['--server', service.url, '--ca-file', saved(other.pem), '--token-file', saved(token)]
  expect((await agent.enroll(misled, { env })).error.code).toBe('untrusted-service')
  expect(service.received).toBe(0)

  await node.setConfig('serverTLSBootstrap: true')
  expect(await enroll()).toBe('server-tls-bootstrap')
  await node.setConfig('')
  mkdirSync(node.pkiDir, { recursive: true })
  writeFileSync(join(node.pkiDir, 'kubelet-ca.crt'), other.pem)
  const before = snapshot(node.pkiDir)
  expect(await enroll()).toBe('foreign-ca')
  expect(service.paths).not.toContain('/v1/enroll')

  expect(await enroll('--replace-ca')).toBe('bad-answer')
  expect([snapshot(node.pkiDir), node.restarts]).toEqual([before, 0])
  expect(existsSync(join(agent.stateDir, 'agent.json'))).toBe(false)
  expect(await agent.renew()).toMatchObject({ exitCode: 2, error: { code: 'not-enrolled' } })
})
