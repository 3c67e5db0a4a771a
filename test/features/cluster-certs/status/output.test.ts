import { parse } from 'csv-parse/sync'
import { expect, test } from 'vitest'
import { clusterStatusCsv, clusterStatusJson } from '../../../../src/features/cluster-certs/status/formats.js'
import { clusterStatusMetrics } from '../../../../src/features/cluster-certs/status/metrics.js'
import { remedyContextOf, repairsFor } from '../../../../src/features/cluster-certs/status/remedy.js'
import { isAllOk } from '../../../../src/features/cluster-certs/status/report.js'
import { clusterStatusText } from '../../../../src/features/cluster-certs/status/text.js'
import { CertletError } from '../../../../src/lib/errors.js'
import { row, statusOf } from './rows.js'

const LEAVES = ['apiserver', 'apiserver-kubelet-client', 'etcd-healthcheck-client', 'controller-manager.conf']
const host = (index) => `ip-10-0-${index}-1.eu-central-1.compute.internal`
const unreachable = (name) => ({
  name,
  reason: 'unreachable',
  error: new CertletError('unreachable', `cannot connect to ${name}:22: timed out`, 'Check that NAME is up.'),
})

function fleet(daysLeft) {
  const planes = ['cp-1', 'cp-2', 'cp-3']
  const workers = Array.from({ length: 500 }, (_, index) => host(index))
  return [
    ...planes.flatMap((node) => LEAVES.map((name) => row(node, name, daysLeft))),
    ...[...planes, ...workers].map((node) => row(node, 'ca', 3000, { kind: 'ca' })),
    ...workers.map((node, index) => row(node, 'kubelet.conf', daysLeft + index / 10)),
  ]
}

test('503 nodes fit a screen of 80 columns, and the last line is the next step', () => {
  const odd = row(host(1), 'pki/a/very/long/folder/webhook.crt', 9, { kind: 'other', status: 'key-mismatch' })
  const unseen = Array.from({ length: 40 }, (_, index) => unreachable(host(600 + index)))
  const status = statusOf([...fleet(-3), odd], { unseen, accessFlags: ' --control-plane ops@cp-1' })
  const lines = clusterStatusText(status, false).split('\n')
  expect(lines.filter((line) => line.length > 80)).toEqual([])
  expect(lines.length).toBeLessThan(30)
  expect(lines).toContainEqual(expect.stringMatching(/^apiserver +expired .* cp-1,cp-2,cp-3$/))
  expect(lines).toContainEqual(expect.stringMatching(/^kubelet.conf +ok .* 4\d\d nodes$/))
  expect(lines.join(' ')).toMatch(/514 certificates on 503 nodes.*40 nodes could\s+not\s+be\s+read/)
  expect(lines.at(-1)).toBe('Next: certlet cluster renew --control-plane ops@cp-1')
})

test('only a complete status says that nothing is due', () => {
  const rows = [row('cp-1', 'apiserver', 300)]
  expect(clusterStatusText(statusOf(rows), false)).toMatch(/Nothing is due yet.*\n.*cluster renew --if-needed$/)
  for (const gap of [{ unseen: [unreachable('w')] }, { clusterError: unreachable('api').error }])
    expect(clusterStatusText(statusOf(rows, gap), false)).toMatch(/Next: mend what is marked \?.*$/)
})

test.each([
  ['apiserver', { status: 'expired' }, 'certlet cluster renew'],
  ['apiserver', { status: 'expiring' }, 'certlet cluster renew --if-needed'],
  ['scheduler.conf', { status: 'stale' }, 'certlet cluster renew --if-needed'],
  ['apiserver', { status: 'not-serving' }, expect.stringContaining('process is down')],
  ['apiserver', { status: 'untrusted' }, expect.stringContaining('kubeadm certs renew')],
  ['kubelet.conf', { status: 'unreadable' }, 'certlet cluster renew'],
  ['ca', { status: 'expiring', kind: 'ca' }, expect.stringContaining('have its issuer renew it')],
  ['kubelet-serving', { status: 'expired', kind: 'kubelet-serving' }, 'certlet certs rotate --if-needed'],
  ['kubelet-serving', { status: 'not-serving', kind: 'kubelet-serving' }, expect.stringContaining('certlet doctor')],
  ['pki/kubelet-ca.crt', { status: 'expiring', kind: 'other' }, 'certlet pki rotate'],
  ['webhook.crt', { status: 'expired', kind: 'other' }, expect.stringContaining('the tool that made it')],
])('the remedy for %s, %o', (name, fields, remedy) => {
  expect(repairsFor([row('cp-1', name, 1, fields)], statusOf([]))).toMatchObject([{ remedy }])
})

test.each([
  [{ exists: true, dir: 'my prod' }, "certlet certs rotate --if-needed --dir 'my prod'"],
  [{ exists: false }, expect.stringContaining('node import --from-cluster --user ops --port 2222 &&')],
])("the remedy for a kubelet's serving certificate reaches the same nodes, with the folder %o", (folder, remedy) => {
  const context = remedyContextOf({ folder }, [{ spec: { user: 'ops', port: 2222 }, pki: { leaves: [] } }])
  expect(repairsFor([row('w', 'kubelet-serving', -1, { kind: 'kubelet-serving' })], context)).toMatchObject([
    { remedy },
  ])
})

const ROTATION = { path: 'cross-signed', began: '2027-01-02T03:04:05Z', cas: [] }
const ca = (name, daysLeft) =>
  row('cp-1', name, daysLeft, {
    kind: 'ca',
    ...(daysLeft > 0 && { status: 'expiring' }),
    certificate: { subject: name },
  })
const signed = (daysLeft, status) => row('cp-1', 'apiserver', daysLeft, { status, certificate: { issuer: 'ca' } })
const behind = (node, kind, cause) => row(node, 'x', 9, { kind, cause, status: 'stale' })

test.each([
  ['an ending CA', [ca('etcd-ca', 9)], {}, 'ca extend --ca etcd'],
  ['all three', ['ca', 'etcd-ca', 'front-proxy-ca'].map((name) => ca(name, 9)), {}, 'ca extend'],
  ['a leaf that ends with its CA', [ca('ca', 9), signed(10, 'expiring')], {}, 'ca extend --ca kubernetes'],
  ['the leaves of an expired CA', [ca('ca', -1), signed(99, 'untrusted')], {}, 'ca extend --ca kubernetes'],
  [
    'an ending CA in a rotation',
    [ca('ca', 9)],
    { caRotation: { ...ROTATION, stage: 'overlap' } },
    'ca rotate --finish',
  ],
  [
    'an expired CA in a rotation',
    [ca('ca', -1)],
    { caRotation: { ...ROTATION, stage: 'overlap' } },
    'ca extend --ca kubernetes',
  ],
  ['a due leaf in the overlap', [signed(9, 'expiring')], { caRotation: { ...ROTATION, stage: 'overlap' } }, 'renew'],
  [
    'a due leaf in an abort',
    [signed(9, 'expiring')],
    { caRotation: { ...ROTATION, stage: 'reverting' } },
    'ca rotate --abort',
  ],
  [
    'nodes that were off',
    [behind('w2', 'ca-copy', 'outdated-copy'), behind('w1', 'leaf', 'retired-issuer')],
    {},
    'renew w1 w2',
  ],
  [
    'an unfinished extension',
    [behind('w', 'ca-copy', 'outdated-copy')],
    { unfinishedExtensions: [{ name: 'ca', lifetimeMs: 90_000 }] },
    'ca extend --ca kubernetes --lifetime 90s',
  ],
])('one command serves %s', (_, rows, fields, command) => {
  const context = statusOf([], { extendableCas: ['ca', 'etcd-ca', 'front-proxy-ca'], ...fields })
  expect(repairsFor(rows, context).map(({ remedy }) => remedy)).toEqual(rows.map(() => `certlet cluster ${command}`))
})

test.each([
  ['overlap', true, 'certlet cluster ca rotate --finish'],
  ['reissuing', false, 'certlet cluster ca rotate'],
])('the stage %s is in every format', async (stage, isOk, next) => {
  const status = statusOf([row('cp-1', 'apiserver', 300)], { caRotation: { ...ROTATION, stage } })
  expect(isAllOk(status)).toBe(isOk)
  expect(clusterStatusText(status, false)).toMatch(new RegExp(`stage\\s+${stage}.*Next: ${next}$`, 's'))
  expect(clusterStatusJson(status).caRotation).toMatchObject({ stage, next })
  expect(await clusterStatusMetrics(status)).toContain(
    `ca_rotation_start_timestamp_seconds{stage="${stage}"} 1798859045`,
  )
})

test('one command serves an expired node, with its stopped kubelet and what is merely due', () => {
  const rows = [
    row('cp-1', 'kubelet-serving', 9, { kind: 'kubelet-serving', status: 'not-serving' }),
    row('cp-2', 'apiserver', 9, { status: 'expiring' }),
    row('cp-1', 'kubelet.conf', -1),
  ]
  expect(repairsFor(rows, statusOf([])).map(({ remedy }) => remedy)).toEqual(Array(3).fill('certlet cluster renew'))
})

test("a stale login does not show the new file's date as its own", async () => {
  const status = statusOf([row('cp-1', 'apiserver', 300), row('cp-1', 'scheduler.conf', 365, { status: 'stale' })])
  expect(clusterStatusText(status, false).split('\n')[1]).toMatch(/^scheduler.conf +stale +- +- +cp-1$/)
  expect((await clusterStatusMetrics(status)).match(/(?<=expiry_timestamp_seconds\{.*name=")[^"]+/g)).toEqual([
    'apiserver',
  ])
})

test('an etcd that answers only its peers leads to the other control planes', () => {
  const rows = [row('cp-1', 'etcd-server', 300, { status: 'not-serving' }), row('cp-1', 'etcd-peer', 300)]
  const remedies = (all) => repairsFor(all, statusOf([])).map(({ remedy }) => remedy)
  expect(remedies(rows)).toEqual([expect.stringContaining('name every control plane')])
  expect(remedies([...rows, row('cp-2', 'etcd-peer', -1)])).toEqual(Array(2).fill('certlet cluster renew'))
})

test('a CA is listed once, and a differing copy of it too', () => {
  const older = row('w', 'ca', 20, { kind: 'ca', status: 'expiring', certificate: { fingerprint: 'older' } })
  const { certificates } = clusterStatusJson(statusOf([...fleet(300), older]))
  expect(certificates.filter(({ name }) => name === 'ca').map(({ node }) => node)).toEqual(['w', 'cp-1'])
})

test("a node's text stays text in every format", async () => {
  const hostile = '=cmd|"/c calc"!A1;@SUM(1),\n\x1b[2J} 1\\'
  const certificate = { subject: '+1', issuer: ' -2', sans: ['@a', 'b'] }
  const rows = [row('w', hostile, 1, { status: 'stale', path: hostile, detail: hostile, certificate })]
  const status = statusOf(rows, { unseen: [unreachable(hostile)], warnings: [hostile] })
  const [csv, metrics] = [clusterStatusCsv(status), await clusterStatusMetrics(status)]
  for (const text of [csv, metrics, clusterStatusText(status, false), clusterStatusText(status, true)])
    expect([text.includes('\x1b'), text.includes(',\n')]).toEqual([false, false])

  const [seen, gap] = parse(csv, { columns: true })
  const name = `'=cmd|"/c calc"!A1;'@SUM(1),\\x0a\\x1b[2J} 1\\`
  expect(seen).toMatchObject({ name, subject: "'+1", issuer: "' -2", sans: "'@a b", status: 'stale' })
  expect(gap).toMatchObject({ node: name, status: 'unchecked' })
  const sample = /^certlet_cluster_\w+(\{(\w+="([^"\\]|\\["\\])*",?)+\})? \d+$/
  expect(metrics.split('\n').filter((line) => !/^(#|$)/.test(line) && !sample.test(line))).toEqual([])
})

test('another repair does not hide the command that continues a rotation', () => {
  const pod = row('', 'kube-root-ca.crt', 300, { kind: 'pod', status: 'stale', path: 'ns/a' })
  const text = clusterStatusText(statusOf([pod], { caRotation: { ...ROTATION, stage: 'reverting' } }), false)
  expect(text).toMatch(/continues with:\n {2}certlet cluster ca rotate --abort.*\nNext: restart/)
})
