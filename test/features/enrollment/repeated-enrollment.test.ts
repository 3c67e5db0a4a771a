// A credential that was spent on an answer which never arrived.
import { afterEach, expect, test, vi } from 'vitest'
import { NodeStateStore } from '../../../src/core/folder/node-state.js'
import { revokeTokens } from '../../../src/features/enrollment/tokens.js'
import { forgetNodes } from '../../../src/features/nodes/entries.js'
import { generateKey } from '../../../src/lib/x509/keys.js'
import { initialised } from '../../support/cli.js'
import { openRoutes, openRoutesOnCopy, refused } from '../../support/enrollment-routes.js'
import { opensslKey, opensslRequest } from '../../support/openssl.js'

const template = await initialised()
const fresh = (options) => openRoutesOnCopy(template.dir, options)
afterEach(() => vi.restoreAllMocks())

test('a token serves the same key again, also after a restart, until the node confirms', async () => {
  const first = await fresh()
  const token = await first.token('a')
  const { key } = await first.enroll('a', { token })
  const desk = await openRoutes(first.dir)
  await refused(desk.enroll('a', { token }), 'credential-used')
  await desk.check(await desk.enroll('a', { token }, { key }))
  await refused(desk.enroll('a', { token }, { key }), 'credential-used')
})

test("so does an instance's one enrollment, until the node is removed", async () => {
  const desk = await fresh()
  const apply = async (key) =>
    desk.enroll('a', { id: 'i-1', target: '10.0.0.1' }, { attestor: 'aws', challenge: await desk.challenge(), key })
  const { key } = await apply()
  await refused(apply(), 'credential-used')
  await apply(key)
  await forgetNodes({ folder: desk.folder() }, ['a'])
  await refused(apply(key), 'credential-used')
})

test('a repeat gets no client certificate for another key', async () => {
  const desk = await fresh({ clients: { issue: async () => ({}) } })
  const [token, clientRequest] = [await desk.token('a'), opensslRequest(opensslKey())]
  const { key } = await desk.enroll('a', { token }, { clientRequest })
  await refused(desk.enroll('a', { token }, { key, clientRequest: opensslRequest(opensslKey()) }), 'credential-used')
  await desk.enroll('a', { token }, { key, clientRequest })
})

test.each([
  ['the token is revoked', (desk) => revokeTokens(desk.dir, ['a'])],
  ['another machine enrolls', async (desk) => desk.enroll('a', { token: await desk.token('a') })],
])('there is no repeat once %s', async (_, happen) => {
  const desk = await fresh()
  const token = await desk.token('a')
  const { key } = await desk.enroll('a', { token })
  await desk.enroll('a', { token }, { key })
  await happen(desk)
  await refused(desk.enroll('a', { token }, { key }), 'credential-used')
})

test('a failure between spending the token and recording the key does not waste it', async () => {
  const desk = await fresh()
  const [token, key] = [await desk.token('a'), await generateKey('p256')]
  vi.spyOn(NodeStateStore.prototype, 'updateAll').mockRejectedValueOnce(new Error('the disk is full'))
  await expect(desk.enroll('a', { token }, { key })).rejects.toThrow('full')
  await desk.check(await desk.enroll('a', { token }, { key }))
})
