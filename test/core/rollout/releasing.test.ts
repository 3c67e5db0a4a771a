// Whole rollouts over nodes and an API that live in this process. The test decides when each watch ends.
import { expect, onTestFinished, test } from 'vitest'
import { Reply } from '../../../src/core/node/reply.js'
import { rollOut } from '../../../src/core/rollout/roll-out.js'
import { replaceSleep } from '../../lib/kube/support.js'
import { podObject, probedPod, setReady } from '../../support/api-server.js'

const AUTO = { percent: 10, auto: true }
const reply = (name, text) => new Reply(`\n# ${name}\n${text}`, '#')
const nextTurn = () => new Promise(setImmediate)

async function untilQuiet() {
  for (let turn = 0; turn < 10; turn++) await nextTurn()
}

/** Eight workers, n1 to n8, with a window of one. */
async function rollout({
  maxUnavailable = AUTO,
  pods = [],
  job = {},
  role = 'worker',
  reloads = [],
  resumed = [],
} = {}) {
  await import('../../../src/core/rollout/pod-watch.js')
  replaceSleep(nextTurn)
  const watches = new Map()
  const scene = { pods, failing: false, timesLeft: [], atRestart() {} }
  const run =
    (name) =>
    async ({ entry }) => {
      if (entry === 'watch_units') return new Promise((end) => watches.set(name, end))
      scene.atRestart(name)
      return reply('state', entry === 'transaction_apply' ? 'applied' : 'reverted')
    }
  const list = async (path, read) => {
    if (scene.failing) throw new Error('the API is down')
    return scene.pods.filter(({ spec }) => path.includes(`%3D${spec.nodeName}&`)).map(read)
  }
  const interrupt = new AbortController()
  const context = {
    interrupt: interrupt.signal,
    progress: { begin() {}, step() {}, finish() {}, timeLeft: (ms) => scene.timesLeft.push(ms) },
    cluster: { api: { client: { list } }, node: (name) => ({ name }) },
    connections: {
      use: (spec, work) => work({ spec, run: run(spec.name), options: { timeoutMs: 1, leaseMs: 1 }, settings: {} }),
    },
  }
  async function work(node, task) {
    const { name } = node.spec
    if (resumed.includes(name)) return task.watchAgain({ node, units: ['kubelet'] }).then(() => ({ name }))
    const transaction = { files: [{ pair: 'gen-1' }], watch: ['kubelet'], shell: {}, timeouts: 1 }
    const restartedNothing = () => reloads.includes(name)
    const applied = await task.apply({ node, transaction, restartedNothing, prove() {}, proveReverted() {} })
    return { name, outcome: applied.state }
  }
  const specs = Array.from({ length: 8 }, (_, index) => ({ name: `n${index + 1}`, role }))
  const options = { maxUnavailable, maxFailures: 1, settleMs: 1, readyTimeoutMs: 0 }
  const report = rollOut(context, specs, options, { restartsOnlyKubelets: true, ...job, work })
  await untilQuiet()

  /** Ends these nodes' watches, and returns the nodes that are under watch afterwards. */
  async function end(names, answer = reply('instances', 'kubelet=1')) {
    for (const name of names) {
      watches.get(name)(answer)
      watches.delete(name)
    }
    await untilQuiet()
    return [...watches.keys()].sort()
  }
  onTestFinished(async () => {
    interrupt.abort()
    while (watches.size > 0) await end([...watches.keys()])
    await report
  })
  const crash = (...names) => end(names, reply('exited', 'kubelet'))
  return Object.assign(scene, { report, crash, pass: (...names) => end(names) })
}

test('with no probes, the first node is watched alone, and then as many as have passed, plus the window', async () => {
  const { pass } = await rollout({ pods: [podObject('plain', 'n2')] })
  expect(await pass()).toEqual(['n1'])
  expect(await pass('n1')).toEqual(['n2', 'n3'])
  expect(await pass('n2')).toEqual(['n3', 'n4', 'n5'])
})

test.each([
  ['a size that the operator named', { maxUnavailable: { percent: 10 } }],
  ['a job that restarts more than kubelets', { job: { restartsOnlyKubelets: false } }],
  ['a control plane', { role: 'control-plane' }],
  ['a pod with a probe', { pods: [probedPod('web', 'n2')] }],
])('a node keeps its slot for %s', async (_, scene) => {
  const { pass } = await rollout(scene)
  expect(await pass('n1')).toEqual(['n2'])
})

test('a node keeps its slot if a pod arrives just before its restart', async () => {
  const scene = await rollout()
  scene.atRestart = (name) => scene.pods.push(probedPod('late', name))
  expect(await scene.pass('n1')).toEqual(['n2'])
})

test('a node keeps its slot if the API fails after its restart', async () => {
  const scene = await rollout()
  scene.atRestart = () => Object.assign(scene, { failing: true })
  expect(await scene.pass('n1')).toEqual(['n2'])
})

test('a node takes its slot back if a pod arrives during its watch', async () => {
  const { pass, pods } = await rollout()
  await pass('n1')
  pods.push(probedPod('late', 'n3'))
  await pass()
  expect(await pass('n2')).toEqual(['n3'])
})

test('a node that only reloaded is not the first restarted node', async () => {
  const { pass } = await rollout({ reloads: ['n1', 'n2'], maxUnavailable: { nodes: 3 } })
  expect(await pass()).toEqual(['n3'])
  expect(await pass('n3')).toEqual(['n4', 'n5', 'n6'])
})

test('nor is one that an interrupted run changed', async () => {
  const { pass } = await rollout({ resumed: ['n1'], maxUnavailable: { nodes: 3 } })
  expect(await pass('n1')).toEqual(['n2'])
})

test('a pod that is not Ready after a revert stops the run', async () => {
  const { pass, crash, pods, report } = await rollout({ pods: [probedPod('web', 'n1')] })
  setReady(pods[0], false)
  await crash('n1')
  expect(await pass('n1')).toEqual([])
  expect((await report).stopped).toBe('failures')
})

test('after one crash no node starts beyond the window, and two stop the run', async () => {
  const { pass, crash, report } = await rollout()
  await pass('n1')
  // Each is watched again after its revert.
  await crash('n2')
  expect(await pass('n2')).toEqual(['n3'])
  await crash('n3')
  expect(await pass('n3')).toEqual([])
  const { stopped, nodes } = await report
  expect([stopped, nodes.filter(({ outcome }) => outcome === 'not-started').length]).toEqual(['failures', 5])
})

test('the time left falls when the nodes after a restarted one only reload', async () => {
  const { pass, report, timesLeft } = await rollout({ reloads: ['n2', 'n3', 'n4', 'n5', 'n6', 'n7', 'n8'] })
  await pass('n1')
  await report
  expect([timesLeft.length, timesLeft.at(-1)]).toEqual([9, 0])
})
