import { expect, test } from 'vitest'
import { earlierRootsOf } from '../../../../src/features/cluster-certs/ca/store.js'
import { targetsOf } from '../../../../src/features/cluster-certs/ca/targets.js'
import { caRemedyContextOf } from '../../../../src/features/cluster-certs/status/ca-remedy.js'
import { outdatedCaOf } from '../../../../src/features/cluster-certs/status/ca-state.js'
import { dependentsIn } from '../../../../src/features/cluster-certs/status/dependents.js'
import { clusterStatusMetrics } from '../../../../src/features/cluster-certs/status/metrics.js'
import {
  judgePods,
  needsCrossCertificate,
  readOldPods,
  withoutCrossCertificate,
} from '../../../../src/features/cluster-certs/status/old-clients.js'
import { podsStartedBefore } from '../../../../src/features/cluster-certs/status/pods.js'
import { repairsFor } from '../../../../src/features/cluster-certs/status/remedy.js'
import { clusterStatusText } from '../../../../src/features/cluster-certs/status/text.js'
import { DAY, SECOND } from '../../../../src/lib/duration.js'
import { CertletError } from '../../../../src/lib/errors.js'
import { datedCertificate } from '../../../support/dated-certificate.js'
import { changeOf, makeCa, parsed } from './ca-fixtures.js'
import { statusOf } from './rows.js'

const first = makeCa('kubernetes', 30)
const extended = makeCa('kubernetes', 3650, { key: first.key })
const next = makeCa('next', 3650)
const cross = makeCa('next', 3000, { key: next.key, issuer: extended })
const leafOf = (ca) => parsed(datedCertificate(ca, { daysLeft: 90 })).certificate

const ZERO = Date.now() - DAY
const at = (seconds) => new Date(ZERO + seconds * SECOND).toISOString()
const TOKEN = { projected: { sources: [{ serviceAccountToken: {} }, { configMap: { name: 'kube-root-ca.crt' } }] } }

function pod(
  name,
  { created, started = created, volume = TOKEN, mount = 'v', list = 'containers', state = 'running' },
) {
  const statuses = list === 'containers' ? 'containerStatuses' : 'initContainerStatuses'
  return {
    metadata: { namespace: 'ns', name },
    spec: { volumes: [{ name: 'v', ...volume }], [list]: [{ name: 'c', volumeMounts: [{ name: mount }] }] },
    status: { startTime: at(created), [statuses]: [{ name: 'c', state: { [state]: { startedAt: at(started) } } }] },
  }
}
const apiWith = (...pods) => ({ list: async (_, transform) => pods.flatMap((one) => transform(one) ?? []) })

test.each([
  ['started before', { created: -60 }, true],
  ['was made just after', { created: 1 }, false],
  ['restarted before its volume was refreshed', { created: -60, started: 80 }, true],
  ['restarted long after', { created: -60, started: 600 }, false],
  ['is not running', { created: -60, state: 'waiting' }, false],
  ['has a sidecar that runs', { created: -60, list: 'initContainers' }, true],
  ['mounts the ConfigMap itself', { created: -60, volume: { configMap: { name: 'kube-root-ca.crt' } } }, true],
  ['mounts another ConfigMap', { created: -60, volume: { configMap: { name: 'other' } } }, false],
  ['has the volume, and does not mount it', { created: -60, mount: 'other' }, false],
])('a pod that %s', async (_, fields, isListed) => {
  expect(await podsStartedBefore(apiWith(pod('a', fields)), new Date(ZERO))).toEqual(isListed ? ['ns/a'] : [])
})

/** The state after these changes, each written as a record of its own. */
function after(...changes) {
  const record = changes.reduce(
    (previous, change) => ({ changes: [change], earlierRoots: earlierRootsOf([change], previous) }),
    undefined,
  )
  return { record, target: targetsOf(record)[0] }
}
const extension = changeOf('extended', first, extended, { publishedAt: at(0) })
const rotation = changeOf('rotated', extended, next, { publishedAt: at(1000), toChain: [cross.certificate] })

test("a rotation does not hide an earlier extension's pods, and its own are no alarm while the old CA lasts", async () => {
  const api = apiWith(pod('a', { created: -1 }), pod('b', { created: 500 }), pod('c', { created: 2000 }))
  const pods = await readOldPods(api, after(extension, rotation))
  const { rows, warnings } = judgePods(pods, new Date())
  expect(rows).toMatchObject([{ path: 'ns/a', status: 'stale', inUse: { notAfter: first.certificate.notAfter } }])
  expect(warnings).toEqual([expect.stringMatching(/^1 pod from before the CA's rotation.*: ns\/b$/)])

  const late = judgePods(pods, new Date(Date.now() + 3600 * DAY))
  expect([late.rows.map(({ path }) => path), late.warnings]).toEqual([['ns/a', 'ns/b'], []])
  expect(clusterStatusText(statusOf(late.rows), false)).toMatch(/stale on the cluster: pod ns\/a .*Next: restart/s)
  expect((await clusterStatusMetrics(statusOf(late.rows))).match(/status\{.*kind="pod"/g)).toHaveLength(1)
})

test('pods that cannot be listed are not taken for none', async () => {
  const api = { list: () => Promise.reject(new CertletError('api-forbidden', 'no', '')) }
  const pods = await readOldPods(api, after(rotation))
  expect(judgePods(pods, new Date()).rows).toMatchObject([{ status: 'unchecked' }])
  expect(needsCrossCertificate(after(rotation), pods)).toBe(true)
  expect(await readOldPods(api, {})).toEqual([])
})

test('a cross-certificate is missed only while a rotation is open, or a pod from before it runs', async () => {
  const chains = { has: [leafOf(next), cross.certificate], lacks: [leafOf(next)], old: [leafOf(extended)] }
  const members = Object.entries(chains).map(([name, chain]) => ({
    spec: { name },
    pki: { leaves: [{ name: 'apiserver', chain }] },
  }))
  const state = after(rotation)
  expect(withoutCrossCertificate(members, state)).toEqual(['lacks'])
  const isNeeded = async (created) =>
    needsCrossCertificate(state, await readOldPods(apiWith(pod('a', { created })), state))
  expect([await isNeeded(500), await isNeeded(2000)]).toEqual([true, false])
  expect(needsCrossCertificate({ record: { rotation: { cas: [rotation] } } }, [])).toBe(true)
})

test.each([
  ['the earlier certificate', extension, [first], first],
  ['both certificates', extension, [first, extended], undefined],
  ["another cluster's CA", extension, [next], undefined],
  ['the retired CA', rotation, [extended], extended],
  ['the retired CA beside the new', rotation, [extended, next], undefined],
])("a client's bundle with %s", (_, change, bundle, outdated) => {
  const held = bundle.map(({ certificate }) => certificate)
  expect(outdatedCaOf(held, after(change).target)).toBe(outdated?.certificate)
})

test('the old CA of an open rotation, in its last year, leads to --finish', () => {
  const open = { stage: 'overlap', path: 'cross-signed', cas: [changeOf('rotated', first, next)] }
  const context = statusOf([], caRemedyContextOf([], { record: { changes: [], rotation: open } }))
  const rows = [
    { node: 'cp', name: 'ca', kind: 'ca', path: '/ca.crt', status: 'expiring', certificate: first.certificate },
  ]
  expect(repairsFor(rows, context)).toMatchObject([{ remedy: 'certlet cluster ca rotate --finish' }])
})

test('what depends on a CA is listed with its remedy', () => {
  const row = (node, name, kind, ca, fields = {}) => ({
    node,
    name,
    kind,
    path: `/${name}`,
    certificate: leafOf(ca),
    ...fields,
  })
  const rows = [
    row('w1', 'kubelet.conf', 'leaf', first),
    row('w2', 'kubelet.conf', 'leaf', next),
    row('cp', 'scheduler.conf', 'leaf', next, { inUse: leafOf(first) }),
    row('cp', 'webhook.conf', 'other', first),
    row('cp', 'unused.crt', 'other', first, { status: 'expired' }),
    row('cp', 'ca', 'ca', first, { certificate: first.certificate }),
    row('', 'config', 'kubeconfig', first),
  ]
  const unseen = [{ name: 'w3', error: new CertletError('unreachable', 'it is off', 'Start it.') }]
  const dependents = dependentsIn({ ...statusOf([], { unseen }), rows }, [first.certificate])
  expect(Object.fromEntries(dependents.map(({ name, remedy }) => [name, remedy]))).toEqual({
    w1: 'certlet cluster renew w1',
    w3: 'Start it.',
    cp: 'certlet cluster renew cp',
    'cp:/webhook.conf': expect.stringContaining('the tool that made it'),
    '/config': expect.stringContaining('cluster kubeconfig --update /config'),
  })
})
