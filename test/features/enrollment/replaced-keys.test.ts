// Who may still speak for a name after a removal, a restore or a second enrollment.
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { RecordWriter } from '../../../src/features/enrollment/service/records.js'
import { SLOT_TIMEOUT_MS } from '../../../src/features/enrollment/service/renewal-slots.js'
import { forgetNodes } from '../../../src/features/nodes/entries.js'
import { initialised } from '../../support/cli.js'
import {
  claiming,
  hostKeys,
  ledgerOf,
  openRoutes,
  openRoutesOnCopy,
  refused,
  SOURCE,
} from '../../support/enrollment-routes.js'
import { opensslKey, opensslRequest } from '../../support/openssl.js'

const template = await initialised()
const fresh = (options) => openRoutesOnCopy(template.dir, options)
afterEach(() => {
  vi.useRealTimers()
  vi.restoreAllMocks()
})

/** Returns what puts the inventory and the nodes' records back, as a forced restore does. */
function backUp({ dir }) {
  const files = ['certlet.yaml', 'state/nodes.jsonl'].map((path) => [join(dir, path), readFileSync(join(dir, path))])
  return () => {
    for (const [path, bytes] of files) writeFileSync(path, bytes)
    return openRoutes(dir)
  }
}

test('older records bring back neither a removed node nor a replaced key', async () => {
  const desk = await fresh()
  const [removed, replaced, untouched] = [await desk.join('a'), await desk.join('b'), await desk.join('c')]
  const restore = backUp(desk)
  await forgetNodes({ folder: desk.folder() }, ['a'])
  await desk.check(await desk.renew(replaced))
  const restored = await restore()
  await refused(restored.renew(removed), 'not-enrolled')
  await refused(restored.renew(replaced), 'not-enrolled')
  await restored.renew(untouched)
  await restored.renew(await restored.join('a'))
})

test('a renewal that is under way does not outlive a removal, even if the name is recorded again', async () => {
  const desk = await fresh()
  const a = await desk.join('a')
  const { commit } = RecordWriter.prototype
  vi.spyOn(RecordWriter.prototype, 'commit').mockImplementationOnce(async function (entry) {
    await forgetNodes({ folder: desk.folder() }, ['a'])
    await desk.token('a')
    return commit.call(this, entry)
  })
  await refused(desk.renew(a), 'changed-meanwhile')
  expect([ledgerOf(desk.dir).length, desk.folder().state.get('a').enrollment]).toEqual([1, undefined])
})

test("the old machine cannot void its successor's enrollment, but renews again if that comes to nothing", async () => {
  const desk = await fresh()
  const old = await desk.join('a')
  const successor = await desk.enroll('a', { token: await desk.token('a') })
  await refused(desk.renew(old), 'being-replaced')
  await desk.check(successor)
  await refused(desk.renew(old), 'not-enrolled')

  await desk.enroll('a', { token: await desk.token('a') })
  vi.setSystemTime(Date.now() + SLOT_TIMEOUT_MS)
  await desk.renew(successor)
})

test('only the identity that was given the client certificate holds the Node', async () => {
  const held = []
  const clients = { issue: async ({ heldByApplicant }) => ({ certificate: String(held.push(heldByApplicant)) }) }
  const desk = await fresh({ clients, attestors: [hostKeys] })
  await desk.token('a')
  const enroll = (id, clientRequest) => desk.enroll('a', { id }, { attestor: 'host-key', clientRequest })
  const clientRequest = opensslRequest(opensslKey())
  await desk.check(await enroll('first', clientRequest))
  await enroll('second')
  await enroll('first', clientRequest)
  await enroll('second')
  await enroll('second', clientRequest)
  expect(held).toEqual([false, true, false])
})

test('a node that holds the CA key cannot hand itself over', async () => {
  const desk = await fresh({ attestors: [hostKeys] })
  const manage = (managedBy) => desk.folder().editNodes((nodes) => nodes.map((node) => ({ ...node, managedBy })))
  const enroll = () => desk.enroll('a', { id: 'its key' }, { attestor: 'host-key' })
  await desk.token('a', { role: 'control-plane' })
  await manage(undefined)
  await desk.folder().state.update('a', { holdsCaKey: true })
  await refused(enroll(), 'holds-ca-key')
  await manage('agent')
  expect((await enroll()).controlPlane).toBe(true)
})

test("no token is made for another node's name or address", async () => {
  const desk = await fresh()
  await desk.token('a', { extraSans: ['api.example.com'] })
  await desk.join('b', { claims: claiming([SOURCE]) })
  await refused(desk.token('c', { target: SOURCE }), 'name-taken')
  await refused(desk.token('api.example.com'), 'name-taken')
  expect(desk.folder().nodes).toHaveLength(2)
  await desk.token('c', { extraSans: ['api.example.com'] })
})
