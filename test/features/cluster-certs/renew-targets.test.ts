// What a renewal decides once the cluster's CAs have been extended or rotated.
import { describe, expect, test } from 'vitest'
import { refuseConflict } from '../../../src/features/cluster-certs/access/member.js'
import { ControlPlaneAuthority } from '../../../src/features/cluster-certs/issue/authority.js'
import { draftReplacements, issueReplacements } from '../../../src/features/cluster-certs/issue/replacements.js'
import { workersToStart } from '../../../src/features/cluster-certs/renew/all-nodes.js'
import { refuseOtherCluster, requireClaim } from '../../../src/features/cluster-certs/renew/claim.js'
import { pauseOrRefuse } from '../../../src/features/cluster-certs/renew/during-rotation.js'
import { isRejected, restartsWorkingEtcd } from '../../../src/features/cluster-certs/renew/node-plan.js'
import { ordersFor } from '../../../src/features/cluster-certs/renew/orders.js'
import { chooseRollback } from '../../../src/features/cluster-certs/rollback/choose.js'
import { describeLoginEnd } from '../../../src/features/cluster-certs/status/old-admin-copies.js'
import { YEAR } from '../../../src/lib/duration.js'
import { parseCertificates, toPem } from '../../../src/lib/x509/certificate.js'
import { opensslCertificate, opensslVerify } from '../../support/openssl.js'
import { folderNode, makeCa, makeClient } from './issue-fixtures.js'

const parsed = ({ pem }) => parseCertificates(pem)[0]
const oldCa = makeCa({ days: 100 })
const newCa = makeCa({ subject: '/CN=kubernetes-2' })
const [OLD, NEW, UNRELATED] = [oldCa, newCa, makeCa({ subject: '/CN=company' })].map(parsed)
const [EXTENDED, EXPIRED] = [3650, -1].map((days) => parsed(makeCa({ key: oldCa.key, days })))
const CROSS = parsed(makeCa({ subject: '/CN=kubernetes-2', key: newCa.key, issuer: oldCa }))

const serving = (issuer, days = 300) =>
  opensslCertificate({ subject: '/CN=kube-apiserver', issuer, days, extensions: ['subjectAltName=DNS:kubernetes'] })
const oldPair = serving(oldCa)
const [OF_OLD, OF_NEW, ENDS_WITH_OLD] = [oldPair, serving(newCa), serving(oldCa, 100)].map(parsed)
const oldLogin = makeClient(oldCa, '/O=system:nodes/CN=system:node:w1')

const target = (signer, more = {}) => ({ name: 'ca', signer, alsoTrusted: [], dropped: [], servedChain: [], ...more })
const TRUST = target(OLD, { alsoTrusted: [NEW] })
const OVERLAP = target(NEW, { alsoTrusted: [OLD], servedChain: [CROSS] })
const FINISHED = target(NEW, { dropped: [OLD], servedChain: [CROSS] })
const ABORTED = target(OLD, { dropped: [NEW] })

function pkiWith(certificates, name, chain) {
  const leaf = { name, ca: 'ca', chain, keyMatches: true, storage: {}, rotatesItself: name === 'kubelet.conf' }
  const cas = [{ name: 'ca', path: 'ca.crt', certificates }]
  return { facts: { clockSkewMs: 0 }, cas, components: [], leaves: [leaf] }
}

test.for([
  ['a leaf of the old CA, while that signs', false, TRUST, [OLD], 'apiserver', [OF_OLD]],
  ['a leaf of the old CA, once the new one signs', true, OVERLAP, [OLD, NEW], 'admin.conf', [OF_OLD]],
  ['a login that its kubelet would rotate', true, OVERLAP, [OLD, NEW], 'kubelet.conf', [OF_OLD]],
  ['a leaf of the new CA', false, OVERLAP, [NEW, OLD], 'admin.conf', [OF_NEW]],
  ["the API server's, with its cross-certificate", false, FINISHED, [NEW], 'apiserver', [OF_NEW, CROSS]],
  ["the API server's, after kubeadm dropped that", true, FINISHED, [NEW], 'apiserver', [OF_NEW]],
  ['one that still sends an expired cross-certificate', true, target(NEW), [NEW], 'apiserver', [OF_NEW, CROSS]],
  ['an abandoned leaf that its cross-certificate vouches for', true, ABORTED, [OLD], 'apiserver', [OF_NEW, CROSS]],
  ['a leaf of an unrelated CA in the bundle', false, target(UNRELATED), [UNRELATED, NEW], 'admin.conf', [OF_NEW]],
  ['a login that ends with the CA that is extended', true, target(EXTENDED), [OLD], 'kubelet.conf', [ENDS_WITH_OLD]],
  ['a leaf that outlasts the CA that is extended', false, target(EXTENDED), [OLD], 'apiserver', [OF_OLD]],
  ['a leaf that only its expired CA made unusable', false, target(EXTENDED), [EXPIRED], 'apiserver', [OF_OLD]],
])('%s is reissued: %j', ([, isReissued, wanted, present, name, chain]) => {
  const after = pkiWith([wanted.signer, ...wanted.alsoTrusted, ...present.slice(1)], name, chain)
  const orders = ordersFor(pkiWith(present, name, chain), { ifNeeded: true, targets: [wanted] }, new Date(), after)
  expect(orders.length > 0).toBe(isReissued)
})

test.for([
  [OVERLAP, [OLD], false],
  [FINISHED, [OLD], true],
  [target(EXTENDED), [EXPIRED], true],
])('a node goes with the others only if its peers would refuse it (%#)', ([wanted, present, expected]) => {
  const pki = pkiWith(present, 'apiserver', [OF_OLD])
  expect(isRejected(pki, pki.leaves[0], [wanted])).toBe(expected)
})

test.for([
  ['works', 1, [OLD], target(EXTENDED), true],
  ['is down', undefined, [OLD], target(EXTENDED), false],
  ['has an expired CA', 1, [EXPIRED], target(EXTENDED), false],
  ['has a stolen CA', 1, [OLD], FINISHED, false],
])('whether an etcd that %s waits for its turn to restart', ([, pid, present, wanted, expected]) => {
  const pki = { ...pkiWith(present, 'etcd-peer', [OF_OLD]), components: [{ name: 'etcd', pid }] }
  pki.leaves[0].usedBy = 'etcd'
  expect(restartsWorkingEtcd({ pki, activation: { restarts: ['etcd'] } }, [wanted])).toBe(expected)
})

test("the target signs, and only the API server's leaf gets the cross-certificate", async () => {
  const leaves = { apiserver: oldPair, 'admin.conf': oldPair, 'kubelet.conf': oldLogin }
  const { node, pki } = await folderNode('w1', { ca: oldCa, leaves })
  const authority = new ControlPlaneAuthority([await folderNode('cp1', { ca: newCa, caKey: newCa.key })])
  const orders = pki.leaves.map((leaf) => ({ leaf, lifetimeMs: YEAR }))
  const drafts = draftReplacements(pki, orders, { authority, targets: [FINISHED] }, 'w1')
  const chains = (await issueReplacements(node, pki, drafts, authority)).map(({ chain }) => chain)
  expect(chains.map((chain) => [chain[0].issuer, chain.length])).toEqual([2, 1, 1].map((n) => [NEW.subject, n]))
  expect([oldCa, newCa].map(({ pem }) => opensslVerify(toPem(chains[0]), pem))).toEqual(['OK', 'OK'])
})

function passOf(from, path = 'cross-signed') {
  const cas = from ? [{ name: 'ca', from, to: NEW, fromChain: [], toChain: [] }] : []
  const caRecord = { changes: [], rotation: from && { stage: 'retiring', path, cas } }
  return { isCaChange: true, members: [{ pki: { ...pkiWith([NEW]), caRecord } }] }
}

test.for([
  ['an overlap', { targets: [OVERLAP] }, undefined],
  ['a pass of the rotation', passOf(OLD), undefined],
  ['a later extension', passOf(undefined), 'retired-ca'],
  ['a later rotation', passOf(UNRELATED), 'retired-ca'],
  ['a rotation after a theft', passOf(UNRELATED, 'compromised'), undefined],
  ['a run that names the node', { names: ['W1'] }, undefined],
  ['a run of all nodes', {}, 'retired-ca'],
  ['a pattern', { names: ['w*'] }, 'retired-ca'],
  ['an unattended run', { names: ['w1'], isUnattended: true }, 'retired-ca'],
  ['a cluster that never had that CA', { names: ['w1'], targets: [] }, 'not-that-node'],
])("the old CA's login as a worker's claim, in %s", async ([, run, code]) => {
  const { node, pki } = await folderNode('w1', { ca: oldCa, leaves: { 'kubelet.conf': oldLogin } })
  const renewal = { authority: { clusterCas: [NEW] }, targets: [FINISHED], names: [], ...run }
  const worker = { nodeName: 'w1', spec: { name: 'w1', target: '192.0.2.1' } }
  expect(await requireClaim(node, pki, worker, renewal).catch((error) => error.code)).toBe(code)
})

test('a worker that trusts none of the CAs, past or present, is not at the target', () => {
  const renewal = { authority: { clusterCas: [NEW] }, targets: [FINISHED] }
  expect(() => refuseOtherCluster(pkiWith([OLD]), renewal)).not.toThrow()
  expect(() => refuseOtherCluster(pkiWith([UNRELATED]), renewal)).toThrow('another cluster')
})

test.for([
  ['all are done', { nodes: [{}] }, [], ['all', 'all']],
  ['one stops the run', { nodes: [{ error: {} }], stopped: 'control-plane' }, [], ['down', 'none']],
  ['one of those that go together fails', { nodes: [{ error: {} }, {}] }, [], ['all', 'none']],
  ['one is not reached', { nodes: [{}] }, [{}], ['all', 'none']],
  ['an external etcd is left out', { nodes: [{ error: {}, isOtherwiseDone: true }] }, [], ['all', 'all']],
  ['the run is interrupted', { nodes: [{}], stopped: 'interrupted' }, [], ['none', 'none']],
])('the workers that a renewal and a pass start if, of the control planes, %s', ([, report, unreachable, expected]) => {
  expect([false, true].map((isCaChange) => workersToStart(report, { unreachable }, isCaChange))).toEqual(expected)
})

test.for([
  ['before its successor signs', TRUST, /^expires on/],
  ['in the overlap', OVERLAP, /when the rotation ends/],
  ['after --finish', FINISHED, /no longer accepts/],
])("the end of an old CA's login, %s", ([, caTarget, words]) => {
  expect(describeLoginEnd(parsed(oldLogin), caTarget)).toMatch(words)
})

describe('during a rotation', () => {
  const at = (stage, path = 'cross-signed') => ({ stage, path, cas: [] })
  const member = (pki) => ({ spec: { name: 'cp1' }, pki })
  const healthy = [member(pkiWith([OLD], 'admin.conf', [OF_OLD]))]

  test('a full renewal goes on only in the overlap', () => {
    expect(pauseOrRefuse(at('overlap'), healthy, {})).toBeUndefined()
    expect(() => pauseOrRefuse(at('reissuing'), healthy, {})).toThrow('under way (reissuing)')
    expect(() => pauseOrRefuse(at('retiring'), healthy, { ifNeeded: true, sans: {} })).toThrow('nothing is renewed')
  })

  test('--if-needed pauses, and fails if something is due', () => {
    const paused = (members) => pauseOrRefuse(at('overlap'), members, { ifNeeded: true, targets: [] })
    expect(paused(healthy)).toMatchObject({ error: undefined, notices: [expect.stringContaining('paused')] })
    const { error } = paused([member(pkiWith([OLD], 'admin.conf', []))])
    expect([error.message, error.hint]).toEqual([
      expect.stringContaining('admin.conf on cp1'),
      expect.stringContaining('without --if-needed'),
    ])
  })

  test('--if-needed fails if kubeadm has dropped the cross-certificate in the overlap', () => {
    const options = { ifNeeded: true, targets: [OVERLAP], accessFlags: ' --via pod' }
    const errorOf = (stage, chain) =>
      pauseOrRefuse(at(stage), [member(pkiWith([NEW, OLD], 'apiserver', chain))], options).error
    expect(errorOf('overlap', [OF_NEW]).hint).toMatch(/without --if-needed.*--finish --via pod$/)
    expect([errorOf('overlap', [OF_NEW, CROSS]), errorOf('reissuing', [OF_OLD])]).toEqual([undefined, undefined])
  })

  test('control planes on either side of a stolen CA are of one cluster', () => {
    const cas = [{ name: 'ca', from: OLD, to: NEW, fromChain: [], toChain: [] }]
    const caRecord = { changes: [], rotation: { ...at('reissuing', 'compromised'), cas } }
    const on = (name, ca, more) => ({ spec: { name }, nodeName: name, pki: { ...pkiWith([ca]), ...more } })
    expect(() => refuseConflict(on('b', OLD), [on('a', NEW, { caRecord })])).not.toThrow()
    expect(() => refuseConflict(on('b', UNRELATED), [on('a', NEW, { caRecord })])).toThrow('different clusters')
    expect(() => refuseConflict(on('b', OLD, { caRecord }), [on('a', NEW)])).toThrow('different clusters')
  })
})

test.for([
  ['is from a retired CA', ABORTED, [OF_OLD], [OF_NEW, CROSS]],
  ['has no cross-certificate', FINISHED, [parsed(serving(newCa)), CROSS], [OF_NEW]],
])('no rollback to a certificate that %s', ([reason, wanted, present, chain]) => {
  const pki = pkiWith([wanted.signer], 'apiserver', present)
  const pair = { leaf: pki.leaves[0], chain, keyMatches: true, replacedBy: present[0].fingerprint }
  expect(chooseRollback(pki, [pair], [], new Date()).replacements).toHaveLength(1)
  expect(chooseRollback(pki, [pair], [wanted], new Date()).refusal.message).toContain(reason)
})
