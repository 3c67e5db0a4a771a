import { expect, test } from 'vitest'
import { planActivation } from '../../../../src/features/cluster-certs/change/plan.js'
import { caGroupsOf } from '../../../../src/features/cluster-certs/files/ca-files.js'
import { newPair } from '../files/scene.js'
import { copyEdit, EXPIRED, EXTENDED, NEW, OLD, OLD_CA } from './cas.js'

const [ETCD, API, SCHEDULER, CONTROLLER] = ['etcd', 'kube-apiserver', 'kube-scheduler', 'kube-controller-manager']
const USES = {
  kubernetes: [
    `${API} client-ca-file`,
    `${CONTROLLER} root-ca-file`,
    `${CONTROLLER} kubeconfig`,
    `${SCHEDULER} kubeconfig`,
    'kubelet client-ca-file',
    'kubelet kubeconfig',
  ],
  etcd: [`${API} etcd-cafile`, `${ETCD} trusted-ca-file`, `${ETCD} peer-trusted-ca-file`],
  'front proxy': [`${API} requestheader-client-ca-file`, `${CONTROLLER} requestheader-client-ca-file`],
  kubelets: [`${API} kubelet-certificate-authority`],
}
const CHANGES = {
  extended: [[OLD], [EXTENDED]],
  repaired: [[EXPIRED], [EXTENDED]],
  added: [[OLD], [OLD, NEW]],
  reordered: [
    [OLD, NEW],
    [NEW, OLD],
  ],
  dropped: [[NEW, OLD], [NEW]],
  replaced: [[OLD], [NEW]],
}
const LOGIN = {
  name: 'kubelet.conf',
  usedBy: 'kubelet',
  ca: 'ca',
  storage: { kind: 'embedded', kubeconfig: '/kubelet.conf' },
  chain: [newPair({ ca: OLD_CA }).certificate],
}
const MANIFEST = { kind: 'manifest', name: 'ca', flags: new Map(), signers: [] }
const UPGRADING = { kubelet: { newerThanProcess: 'its binary' } }

function plan(
  ca,
  change,
  { signer = '/pki/ca.crt', edits = [], orders = [], facts = {}, leaves = [LOGIN], ...choices } = {},
) {
  const edit = copyEdit(...CHANGES[change], USES[ca])
  const pki = {
    pkiFolder: '/pki',
    cas: [{ name: 'ca', path: edit.copy.path, certificates: edit.copy.certificates }],
    caCopies: [edit.copy],
    caKeys: [],
    csrSigning: { signers: [{ certificatePath: signer }] },
    leaves,
    components: [API, ETCD, CONTROLLER, SCHEDULER].map((name) => ({
      name,
      pid: 1,
      runsAs: { manifest: '' },
      flags: [],
    })),
    facts: { clockSkewMs: 0, listener: '127.0.0.1', kubelet: {}, installed: {}, lastRestart: {}, ...facts },
  }
  return planActivation(pki, orders, { ...choices, caEdits: [edit, ...edits] })
}

test.each([
  ['kubernetes', 'extended', [SCHEDULER, CONTROLLER, 'kubelet']],
  ['kubernetes', 'added', [CONTROLLER]],
  ['kubernetes', 'reordered', []],
  ['kubernetes', 'dropped', [CONTROLLER]],
  ['etcd', 'extended', [ETCD, API]],
  ['etcd', 'added', [ETCD, API]],
  ['etcd', 'reordered', []],
  ['etcd', 'dropped', [ETCD]],
  ['front proxy', 'extended', []],
  ['front proxy', 'replaced', []],
  ['kubelets', 'extended', [API]],
  ['kubelets', 'dropped', []],
])('the %s CA, %s, restarts %j', (ca, change, restarts) => expect(plan(ca, change).restarts).toEqual(restarts))

test('a controller manager with a separate signer restarts only when its manifest goes back', () => {
  const signer = '/pki/certlet/ca/ab.crt'
  expect(plan('kubernetes', 'dropped', { signer }).restarts).toEqual([])
  expect(plan('kubernetes', 'reordered', { signer, edits: [MANIFEST] }).restarts).toEqual([CONTROLLER])
})

test.each([
  ['extended', [], false],
  ['repaired', [], true],
  ['reordered', [{ leaf: LOGIN }], false],
  ['replaced', [{ leaf: LOGIN }], true],
])('a CA that is %s: whether that is a repair', (change, orders, isRepair) => {
  expect(plan('kubernetes', change, { orders }).isRepair).toBe(isRepair)
})

test.each([
  ['kubernetes', { facts: UPGRADING }, 'upgrade-half-done'],
  ['etcd', { facts: { listener: undefined } }, 'kubelet-down'],
  ['etcd', { unattended: { hasOtherApiServer: false } }, 'restart-needed'],
])('an extension of the %s CA with %j is refused as %s', (ca, options, code) => {
  expect(() => plan(ca, 'extended', options)).toThrow(expect.objectContaining({ code }))
})

test('a kubelet that logs in with no certificate restarts for an extension too', () => {
  expect(plan('kubernetes', 'extended', { leaves: [] }).restarts).toContain('kubelet')
})

test.each([
  ['that no process reads', copyEdit([EXPIRED], [OLD, NEW], []), false],
  ['beside its later certificate', copyEdit([EXPIRED, OLD], [OLD, NEW], USES.kubernetes), false],
  ['that is in use', copyEdit([EXPIRED], [OLD, NEW], USES.kubernetes), true],
  ['in use, beside another CA', copyEdit([EXPIRED, NEW], [OLD, NEW], USES.kubernetes), true],
])('an expired copy %s: whether the change is a repair, which is never undone', (_, edit, isRepair) => {
  expect(plan('kubernetes', 'added', { edits: [edit] }).isRepair).toBe(isRepair)
  const [{ restoreUntil }] = caGroupsOf([{ ...edit, places: [] }])
  expect(restoreUntil < new Date()).toBe(isRepair)
})

test("a half-done upgrade does not keep a kubelet on a dropped CA's login", () => {
  expect(plan('kubernetes', 'replaced', { facts: UPGRADING, orders: [{ leaf: LOGIN }] }).restarts).toContain('kubelet')
})
