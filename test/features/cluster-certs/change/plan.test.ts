import { expect, test } from 'vitest'
import { planActivation } from '../../../../src/features/cluster-certs/change/plan.js'
import { DAY } from '../../../../src/lib/duration.js'

const USERS = { apiserver: 'kube-apiserver', 'scheduler.conf': 'kube-scheduler', 'kubelet.conf': 'kubelet' }
const lasting = (ms) => ({ notBefore: new Date(0), notAfter: new Date(Date.now() + ms) })
const problem = (code) => ({ code, cause: '', hint: '' })

function plan({
  replace = [],
  stale = [],
  expired = [],
  foreign = [],
  down = [],
  kubelet = {},
  facts = {},
  ...choices
}) {
  const leaves = Object.entries(USERS).map(([name, usedBy]) => ({
    name,
    usedBy,
    storage: { kind: 'embedded', kubeconfig: name },
    ca: 'ca',
    chain: [{ ...lasting(expired.includes(name) ? -DAY : DAY), isSignedBy: () => !foreign.includes(name) }],
    isStale: stale.includes(name),
  }))
  const pid = (name) => (down.includes(name) ? undefined : 1)
  const components = ['kube-apiserver', 'kube-scheduler'].map((name) => ({
    name,
    pid: pid(name),
    runsAs: { manifest: '' },
  }))
  const listener = pid('kubelet') && '127.0.0.1'
  const pki = {
    cas: [{ name: 'ca', path: '', certificates: [lasting(DAY)] }],
    leaves,
    components,
    facts: { clockSkewMs: 0, listener, kubelet, installed: {}, lastRestart: {}, ...facts },
  }
  const orders = leaves.filter(({ name }) => replace.includes(name)).map((leaf) => ({ leaf }))
  return planActivation(pki, orders, choices)
}

const LOGIN = ['kubelet.conf']
const UPGRADING = { newerThanProcess: 'its binary' }

test.each([
  [{ replace: ['apiserver'] }, { restarts: [], isRepair: false, mayRestartKubelet: true }],
  [{ stale: ['scheduler.conf'] }, { restarts: ['kube-scheduler'], leaves: ['scheduler.conf'], isRepair: false }],
  [{ restartApiServer: true }, { restarts: ['kube-apiserver'] }],
  [{ down: ['kube-scheduler'] }, { restarts: [], isRepair: true }],
  [{ replace: ['scheduler.conf'], kubelet: UPGRADING }, { mayRestartKubelet: false }],
  [{ replace: ['scheduler.conf'], kubelet: { startProblem: problem('swap') } }, { mayRestartKubelet: false }],
  [
    { replace: LOGIN, foreign: LOGIN },
    { restarts: ['kubelet'], isRepair: true },
  ],
  [{ replace: LOGIN, down: ['kubelet'] }, { restarts: [] }],
  [
    { replace: LOGIN, expired: LOGIN, down: ['kubelet'] },
    { restarts: ['kubelet'], isRepair: true },
  ],
  [
    { replace: LOGIN, expired: LOGIN, kubelet: { ...UPGRADING, startProblem: problem('login') } },
    { restarts: ['kubelet'] },
  ],
  [{ replace: LOGIN, kubelet: UPGRADING, force: true }, { restarts: ['kubelet'] }],
])('%j gives %j', (scene, expected) => expect(plan(scene)).toMatchObject(expected))

test.each([
  [{ replace: ['scheduler.conf'], down: ['kubelet'] }, 'kubelet-down'],
  [{ replace: LOGIN, kubelet: UPGRADING }, 'upgrade-half-done'],
  [{ replace: LOGIN, kubelet: { startProblemBesidesLogin: problem('swap') }, force: true }, 'swap'],
  [{ replace: LOGIN, facts: { installed: { broken: true, chain: [{}] } } }, 'kubelet-would-not-start'],
])('%j is refused as %s', (scene, code) => expect(() => plan(scene)).toThrow(expect.objectContaining({ code })))
