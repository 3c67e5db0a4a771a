import { request } from 'node:https'
import { json } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { ROUTES } from '../../../src/features/enrollment/protocol.js'
import { initialised } from '../../support/cli.js'
import { claiming, ledgerOf } from '../../support/enrollment-routes.js'
import { opensslKey, opensslRequest } from '../../support/openssl.js'
import { startEnrollment } from '../../support/service.js'

test('the token commands govern a running service, which forgets no used token when it is killed', async () => {
  const certlet = await initialised()
  const ca = certlet.read('pki/kubelet-ca.crt')
  const enroll = ({ url }, name, token) =>
    new Promise((resolve, reject) => {
      const payload = JSON.stringify({
        attestor: 'token',
        name,
        request: opensslRequest(opensslKey()),
        claims: claiming([]),
      })
      const options = { method: 'POST', ca, agent: false, headers: { 'content-type': 'application/json' } }
      request(url + ROUTES.enroll, options, (response) => resolve(json(response)))
        .on('error', reject)
        .end(JSON.stringify({ payload, evidence: { token } }))
    })
  const service = await startEnrollment(certlet)
  const { stdout: a, stderr } = await certlet.run('token create Node_A --target 192.0.2.1')
  expect(a).toMatch(/^certlet1\.\S+\.node_a$/)
  expect(stderr).toContain('certlet agent enroll')
  const { token: b, id } = await certlet.ok('token create b --ttl 10m')
  expect(await certlet.json('token create b --role master')).toMatchObject({
    exitCode: 2,
    error: { code: 'node-differs' },
  })
  const unknown = await certlet.json(['token', 'revoke', b.replace(id, '0'.repeat(12))])
  expect(unknown).toMatchObject({ exitCode: 2, error: { code: 'unknown-token' } })
  expect(JSON.stringify(unknown)).not.toContain(b.split('.')[2])

  await certlet.ok(`token revoke ${id}`)
  expect(await enroll(service, 'b', b)).toMatchObject({ error: { code: 'credential-revoked' } })
  expect(await enroll(service, 'node_a', a)).toMatchObject({ name: 'node_a' })
  await service.stop('SIGKILL')
  expect(await enroll(await startEnrollment(certlet), 'node_a', a)).toMatchObject({
    error: { code: 'credential-used' },
  })
  expect(ledgerOf(certlet.dir).filter(({ sans }) => sans.includes('node_a'))).toHaveLength(1)
  expect((await certlet.ok('token list --all')).tokens.map(({ status }) => status)).toEqual(['used', 'revoked'])
})
