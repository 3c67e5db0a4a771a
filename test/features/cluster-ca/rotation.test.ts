import { execFileSync } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { describe, expect, test } from 'vitest'
import { requireAllControlPlanes } from '../../../src/features/cluster-ca/choose.js'
import { parseCaNames } from '../../../src/features/cluster-ca/flags.js'
import { refuseWhileWorkersLag } from '../../../src/features/cluster-ca/rotation/dependents.js'
import { caCertHashOf, podAdvice } from '../../../src/features/cluster-ca/rotation/notices.js'
import { longestWriteOn } from '../../../src/features/cluster-ca/rotation/old-logins.js'
import { outageWarning, plannedSteps } from '../../../src/features/cluster-ca/rotation/plan.js'
import { endedRecord } from '../../../src/features/cluster-ca/rotation/record.js'
import { hasExpiredCa, refuseLateAbort, refuseOtherCas } from '../../../src/features/cluster-ca/rotation/refusals.js'
import { clusterRotationReport } from '../../../src/features/cluster-ca/rotation/report.js'
import { merged } from '../../../src/features/cluster-ca/rotation/run.js'
import { objectionToPods } from '../../../src/features/cluster-certs/ca/by-pod.js'
import { targetsOf } from '../../../src/features/cluster-certs/ca/targets.js'
import { CertletError } from '../../../src/lib/errors.js'
import { makeCa } from '../../../src/lib/x509/issue.js'

const [from, to] = ['old', 'new'].map((name) =>
  makeCa(generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey, { name }),
)
const pair = { name: 'ca' as const, from, to, fromChain: [], toChain: [] }
const rotationIn = (stage, path = 'cross-signed') => fake({ stage, path, began: '', cas: [pair] })
const fake = (value) => value
const error = new CertletError('unreachable', 'no route', 'Switch it on.')

async function codeOf(attempt: () => unknown): Promise<string | undefined> {
  try {
    await attempt()
    return undefined
  } catch (thrown) {
    return thrown.code ?? thrown
  }
}

test('--ca takes words in any case, repeated or with commas, and refuses others', () => {
  expect(parseCaNames(undefined)).toEqual([])
  expect(parseCaNames(['ETCD, kubernetes', 'etcd'])).toEqual(['ca', 'etcd-ca'])
  for (const typed of ['', 'kubelet', 'etcd,']) expect(() => parseCaNames([typed])).toThrow('is not known')
})

test.each([
  ['publishing', 'cross-signed', undefined],
  ['overlap', 'cross-signed', undefined],
  ['withdrawing', 'cross-signed', undefined],
  ['retiring', 'cross-signed', 'too-late-to-abort'],
  ['reissuing', 'compromised', 'too-late-to-abort'],
])('--abort in %s, %s: %s', async (stage, path, code) => {
  expect(await codeOf(() => refuseLateAbort(rotationIn(stage, path), 'rotate'))).toBe(code)
})

test.each([
  [[], undefined],
  [['ca'], undefined],
  [['etcd-ca'], 'other-rotation'],
  [['ca', 'etcd-ca'], 'other-rotation'],
])('--ca %j during a rotation of the kubernetes CA: %s', async (named, code) => {
  expect(await codeOf(() => refuseOtherCas(rotationIn('overlap'), fake(named)))).toBe(code)
})

describe('every control plane must take part', () => {
  const member = (etcdSize: string, faults: unknown[] = []) => ({
    spec: { name: 'cp-1' },
    pki: { faults, cas: [], leaves: [], components: [{ name: 'etcd' }] },
    node: { run: async () => ({ text: () => etcdSize }) },
  })
  test.each([
    ['all are there', {}, undefined],
    ['a worker is unseen', { unseen: [{ name: 'w', role: 'worker', error }] }, undefined],
    ['one is unseen', { unseen: [{ name: 'cp-2', role: 'control-plane', error }] }, 'control-plane-unreachable'],
    ['one is unreachable', { unreachable: [{ spec: { name: 'cp-2' }, error }] }, 'control-plane-unreachable'],
    ['one has a fault', { members: [member('1', [new CertletError('bad-ca-record', '', '')])] }, 'bad-ca-record'],
    ['etcd has more members', { members: [member('3')] }, 'etcd-member-unknown'],
    ['etcd has more members, and keeps its CA', { members: [member('3')], names: ['ca'] }, undefined],
    ['etcd is down', { members: [member('')] }, undefined],
  ])('%s', async (_, scene, code) => {
    const all = fake({ members: [member('1')], unreachable: [], unseen: [], names: ['etcd-ca'], ...scene })
    expect(await codeOf(() => requireAllControlPlanes(all, all, all.names))).toBe(code)
  })

  test.each([
    ['a new rotation', { isNew: true }, /API will be away.*--ca kubernetes,front-proxy$/],
    ['one that continues, whose CAs are settled', {}, /API will be away.*Pods keep running$/],
    ['two members', { size: 2 }, /API will be away/],
    ['three members', { size: 3 }, /^none$/],
    ['the API is down, so the other members are unknown', { apiError: error }, /^none$/],
    ['another CA', { name: 'ca' }, /^none$/],
    ['the reissue', { stage: 'reissuing' }, /^none$/],
    ['--finish', { stage: 'retiring' }, /^the API will pause while etcd restarts/],
    ['--abort', { stage: 'reverting' }, /^the API will pause while etcd restarts/],
  ])('the warning of an outage: %s', (_, scene, words) => {
    const { size = 1, apiError, name = 'etcd-ca', stage = 'publishing', isNew } = fake(scene)
    const outline = { ...rotationIn(stage), cas: [{ name }] }
    expect(outageWarning(Array(size).fill(member('')), { apiError }, outline, isNew) ?? 'none').toMatch(words)
  })
})

test('a plan says where the run stops, and that only etcd restarts to drop its CA', () => {
  const planOf = (stage) => plannedSteps({ ...rotationIn(stage), cas: [{ name: 'etcd-ca' }] })
  expect(planOf('publishing')).toEqual([
    expect.stringMatching(/restart etcd, the API servers$/),
    expect.not.stringContaining('restart'),
    expect.stringContaining('until --finish'),
  ])
  expect(planOf('retiring')).toEqual([expect.stringMatching(/restart etcd$/)])
})

test.each([
  [['off'], false, undefined],
  [['off', 'running'], false, 'nodes-lag'],
  [['running'], true, undefined],
])('workers %j that missed the new CA, with force %s: %s', async (missed, force, code) => {
  const get = async (path: string) => (path.includes('/running/') ? {} : Promise.reject(error))
  const context = { timeoutMs: 1, cluster: { node: () => undefined } }
  const run = fake({ context, controlPlanes: { api: { get } }, options: { force } })
  expect(await codeOf(() => refuseWhileWorkersLag(run, missed))).toBe(code)
})

test.each([
  ['publishing', {}, ['n1'], 'reissue-by-pod'],
  ['overlap', {}, ['n1'], 'reissue-by-pod'],
  ['retiring', {}, ['n1'], 'reissue-by-pod'],
  ['overlap', {}, [], undefined],
  ['retiring', { acceptsPods: true }, ['n1'], undefined],
  ['reverting', {}, ['n1'], undefined],
  ['overlap', { cas: [{ name: 'etcd-ca' }] }, ['n1'], undefined],
])('in %s with %j, reaching %j by pod: %s', (stage, fields, byPod, code) => {
  expect(objectionToPods({ ...rotationIn(stage), ...fields }, byPod)?.code).toBe(code)
})

test.each([
  [undefined, 34_000],
  ['2m0s', 34_000],
  ['0', 34_000],
  ['10s', 10_000],
])('with --request-timeout %s, a CSR may arrive %d ms after its login was accepted', (timeout, milliseconds) => {
  const flags = new Map(timeout ? [['request-timeout', timeout]] : [])
  expect(longestWriteOn(fake({ components: [{ name: 'kube-apiserver', flags }] }))).toBe(milliseconds)
})

test.each([
  ['finished', to, from],
  ['aborted', from, to],
] as const)('a rotation that is %s leaves one CA, and the record of the others', (ended, signer, dropped) => {
  const extended = (name) => ({ ...pair, name, kind: 'extended' as const, isComplete: true })
  const rotation = rotationIn('retiring')
  const record = endedRecord({ sequence: 1, rotation, changes: [extended('ca'), extended('etcd-ca')] }, rotation, ended)
  expect([record.rotation, record.ended]).toEqual([undefined, ended])
  expect(targetsOf(record)).toEqual([
    expect.objectContaining({ name: 'etcd-ca' }),
    { name: 'ca', signer, alsoTrusted: [], dropped: [dropped], servedChain: [] },
  ])
})

test('a node is reported with all that was done to it, and with its last error', () => {
  const changed = { name: 'n', outcome: 'changed' as const, restarted: ['etcd'] }
  const failed = { name: 'n', outcome: 'failed' as const, error }
  expect(merged(changed, { name: 'n', outcome: 'skipped' })).toMatchObject(changed)
  expect(merged(changed, failed)).toMatchObject({ ...failed, restarted: ['etcd'] })
  expect(merged(changed, { name: 'n', outcome: 'not-started' }).outcome).toBe('not-started')
  expect(merged(failed, changed).error).toBeUndefined()
})

test.each([
  ['cross-signed', to, /before the next kubeadm upgrade/],
  ['compromised', to, /now: they work, but/],
  ['compromised', undefined, /now: they reject/],
] as const)('when to restart earlier pods: %s (%#)', (path, cross, words) => {
  expect(podAdvice({ path }, cross)).toMatch(words)
})

test('a forced end names the node that it missed, and a command to copy has no mark', () => {
  const rollout = { nodes: [{ name: 'w', outcome: 'failed', error }] }
  const record = { changes: [], ended: 'finished' }
  const run = fake({ record, rollout, context: {}, notices: ['Run:', '  certlet'], dependents: [], review: [] })
  const { text, failed } = clusterRotationReport({ run })
  expect([failed, text]).toEqual([true, expect.stringMatching(/is finished, except on w\..*Run:\n {2}certlet$/s)])
})

test("the hash for kubeadm join is that of kubeadm's manual", () => {
  const command = 'openssl x509 -pubkey -noout | openssl pkey -pubin -outform der | openssl dgst -sha256 -r'
  const [hash] = execFileSync('sh', ['-c', command], { input: to.pem, encoding: 'utf8' }).split(' ')
  expect(caCertHashOf(to)).toBe(`sha256:${hash}`)
})

test('the API is not waited for once a CA has expired', () => {
  const members = fake([{ pki: { cas: [{ certificates: [from] }] } }])
  expect([hasExpiredCa(members), hasExpiredCa(members, from.notAfter)]).toEqual([false, true])
})
