// Watches, the Lease, Events and reviews, against the real API server.
import { once } from 'node:events'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { reviewAuthorizer } from '../../../src/core/service/metrics-auth.js'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { CSRS, createCsr } from '../../../src/lib/kube/csr.js'
import { EventRecorder } from '../../../src/lib/kube/events.js'
import { Informer } from '../../../src/lib/kube/informer.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { LeaderElection } from '../../../src/lib/kube/leader-election.js'
import { leasePath } from '../../../src/lib/kube/object.js'
import { soon } from '../../lib/kube/support.js'
import { opensslKey, opensslRequest } from '../../support/openssl.js'
import { apply, kubectl } from '../kubernetes.js'

const NAME = 'kube-test'
const SECRETS = '/api/v1/namespaces/default/secrets'
const RBAC = { apiVersion: 'rbac.authorization.k8s.io/v1', metadata: { name: NAME } }
let admin: KubeClient
let limited: KubeClient
let token: string

beforeAll(async () => {
  const rules = [
    { apiGroups: [''], resources: ['secrets'], resourceNames: [NAME], verbs: ['list', 'watch'] },
    { nonResourceURLs: ['/metrics'], verbs: ['get'] },
  ]
  const subjects = [{ kind: 'ServiceAccount', namespace: 'default', name: NAME }]
  await apply(
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: NAME } },
    { ...RBAC, kind: 'ClusterRole', rules },
    { ...RBAC, kind: 'ClusterRoleBinding', roleRef: { kind: 'ClusterRole', name: NAME }, subjects },
  )
  token = await kubectl('create', 'token', NAME)
  const config = await loadKubeconfig({})
  admin = new KubeClient(config, 30_000)
  limited = new KubeClient({ ...config, tls: { ca: config.tls.ca }, token }, 30_000)
})

afterAll(() => {
  admin?.close()
  limited?.close()
})

test('follows one Secret with rights to no other, by one list and a watch', async () => {
  const lists = vi.spyOn(limited, 'snapshot')
  const follower = new Informer(limited, `${SECRETS}?fieldSelector=metadata.name%3D${NAME}`, {
    keep: (item) => item.data,
  })
  onTestFinished(() => follower.close())
  await follower.synced
  await admin.create(SECRETS, { metadata: { name: NAME }, data: { a: 'YQ==' } })
  await soon(() => expect([...follower.items]).toEqual([[`default/${NAME}`, { a: 'YQ==' }]]))
  await admin.delete(`${SECRETS}/${NAME}`, {})
  await soon(() => expect(follower.items.size).toBe(0))
  expect(lists).toHaveResolvedTimes(1)
})

test('a released Lease passes to the other candidate', async () => {
  const stand = (identity) => {
    const options = { namespace: 'default', name: NAME, identity, annotations: () => ({ 'certlet.io/ca': identity }) }
    const leadership = new LeaderElection(admin, options, (signal) => once(signal, 'abort'))
    onTestFinished(() => leadership.stop())
    return leadership
  }
  const first = stand('a')
  await soon(() => expect(first.isLeader()).toBe(true))
  await first.stop()
  expect((await admin.get(leasePath('default', NAME))).spec.holderIdentity).toBe('')
  const second = stand('b')
  await soon(() => expect(second.isLeader()).toBe(true))
  expect(await admin.get(leasePath('default', NAME))).toMatchObject({
    metadata: { annotations: { 'certlet.io/ca': 'b' } },
    spec: { holderIdentity: 'b' },
  })
})

test('kubectl describe shows an Event about a CSR that came from a list', async () => {
  const request = opensslRequest(opensslKey())
  await createCsr(admin, NAME, { request, signerName: 'example.com/kube-test', usages: ['server auth'] })
  onTestFinished(() => admin.delete(`${CSRS}/${NAME}`, {}))
  const follower = new Informer(admin, `${CSRS}?fieldSelector=spec.signerName%3Dexample.com/kube-test`, {
    keep: (csr) => csr,
  })
  await follower.synced
  follower.close()
  const events = new EventRecorder(admin, { component: 'certlet-signer', instance: 'lab' })
  events.record(follower.items.get(NAME), { type: 'Warning', reason: 'CertletDenied', message: 'why '.repeat(999) })
  onTestFinished(() => events.close())
  await soon(async () => expect(await kubectl('describe', 'csr', NAME)).toMatch(/Warning +CertletDenied .* why why/))
})

test('a service account may read the path that RBAC gives it, and no other', async () => {
  const authorize = (bearer, path) => reviewAuthorizer(admin, () => undefined)(bearer, path)
  await soon(async () => expect(await authorize(token, '/metrics')).toBe('allowed'))
  expect(await authorize(token, '/configz')).toBe('forbidden')
  expect(await authorize('made-up', '/metrics')).toBe('unauthenticated')
})
