import { expect, test } from 'vitest'
import { EventRecorder } from '../../../src/lib/kube/events.js'
import { failure, startApiServer } from '../../support/api-server.js'
import { connect, soon } from './support.js'

const CSR = {
  apiVersion: 'certificates.k8s.io/v1',
  kind: 'CertificateSigningRequest',
  metadata: { name: 'c', uid: 'u' },
}

async function recorder(fields = {}) {
  const api = await startApiServer(fields)
  const errors = []
  const source = { component: 'certlet', instance: 'pod-1', onError: (error) => errors.push(error.code) }
  return { api, errors, events: new EventRecorder(await connect(api.kubeconfig()), source) }
}

test('an Event names its object, and its message is cut between characters', async () => {
  const { api, events } = await recorder()
  events.record(CSR, { type: 'Warning', reason: 'Denied', message: '😀'.repeat(1000) })
  await soon(() => expect(api.list('/api/v1/namespaces/default/events')).toHaveLength(1))
  expect(api.list('/api/v1/events')[0]).toMatchObject({
    involvedObject: { kind: CSR.kind, name: 'c', uid: 'u' },
    message: `${'😀'.repeat(255)}…`,
  })
})

test('in a flood warnings go first, the oldest are dropped, and closing does not wait for the rest', async () => {
  const { api, events } = await recorder()
  events.record(CSR, { type: 'Warning', reason: 'Denied', message: 'denied' })
  for (let index = 0; index < 5000; index++)
    events.record(CSR, { type: 'Normal', reason: 'Signed', message: `${index}` })
  await soon(() => expect(api.requests.length).toBeGreaterThan(1))
  expect(api.requests.slice(0, 2).map(({ body }) => body.message)).toEqual(['denied', '4500'])
  await events.close()
  expect(api.requests.length).toBeLessThan(500)
})

test('a refusal is reported, and the next Event is still tried', async () => {
  const { events, errors } = await recorder({ intercept: () => failure(403) })
  for (const message of ['one', 'two']) events.record(CSR, { type: 'Normal', reason: 'Signed', message })
  await soon(() => expect(errors).toEqual(['api-forbidden', 'api-forbidden']))
})
