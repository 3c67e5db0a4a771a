import { expect, onTestFinished, test, vi } from 'vitest'
import { KubeletReadiness } from '../../../src/core/rollout/kubelet-readiness.js'
import { PodWatch } from '../../../src/core/rollout/pod-watch.js'
import { connect, replaceSleep } from '../../lib/kube/support.js'
import { failure, podObject, probedPod, setReady, startApiServer } from '../../support/api-server.js'

const patient = { timeoutMs: 100_000, step() {} }

/** Watches the pods of w1, and then makes every pod unready, as a restart would. */
async function afterRestart(pods) {
  const api = await startApiServer({ pods })
  const watch = await PodWatch.open(await connect(api.kubeconfig()), { name: 'w1' })
  for (const pod of pods) setReady(pod, false)
  return { api, watch }
}

test('waits until the pods that were Ready are Ready again, through a failure of the API', async () => {
  replaceSleep(async () => undefined)
  const pods = [podObject('a', 'w1'), podObject('b', 'w1')]
  const { api, watch } = await afterRestart(pods)
  api.intercept = () => (api.requests.length === 2 ? failure(503) : undefined)
  const steps = []
  const step = (text) => setReady(pods[steps.push(text) - 1], true)
  expect(await watch.recovered({ ...patient, step })).toEqual([])
  expect(steps).toEqual(['waiting for 2 pods', 'waiting for 1 pod'])
})

test('names only the pods that were Ready on this node and could be again', async () => {
  const pods = ['stuck', 'leaving', 'done', 'evicted', 'replaced', 'gone'].map((name) => podObject(name, 'w1'))
  const [, leaving, done, evicted, replaced, gone] = pods
  const { api, watch } = await afterRestart([...pods, podObject('broken', 'w1', false), podObject('far', 'w10')])
  leaving.metadata.deletionTimestamp = '2026-01-01T00:00:00Z'
  done.status.phase = 'Succeeded'
  evicted.status.phase = 'Failed'
  replaced.metadata.uid = 'another'
  api.pods = api.pods.filter((pod) => pod !== gone)
  expect(await watch.recovered({ ...patient, timeoutMs: 0 })).toEqual(['default/stuck'])
})

test('an API that still fails at the timeout is an error, not a recovery', async () => {
  const { api, watch } = await afterRestart([podObject('a', 'w1')])
  api.die()
  await expect(watch.recovered({ ...patient, timeoutMs: 100 })).rejects.toMatchObject({ code: 'api-unreachable' })
})

test.each([undefined, 'hang'])('an abort ends the wait (answer: %s)', async (reply) => {
  const { api, watch } = await afterRestart([podObject('a', 'w1')])
  const controller = new AbortController()
  const step = () => controller.abort()
  api.intercept = () => {
    if (reply) controller.abort()
    return reply
  }
  expect(await watch.recovered({ timeoutMs: 1e9, signal: controller.signal, step })).toEqual([])
  expect(api.requests).toHaveLength(2)
})

test('after the fact, waits for the pods that turned unready since a given time, and not for older trouble', async () => {
  const pods = [podObject('old', 'w1', false), podObject('new', 'w1', false)]
  for (const [index, pod] of pods.entries()) pod.status.conditions[0].lastTransitionTime = `202${index}-06-01T00:00:00Z`
  const api = await startApiServer({ pods })
  const watch = await PodWatch.open(
    await connect(api.kubeconfig()),
    { name: 'w1' },
    { restartedAfter: Date.parse('2021-01-01') },
  )
  expect(await watch.recovered({ ...patient, timeoutMs: 0 })).toEqual(['default/new'])
})

const LATER = '2026-06-01T00:00:00Z'
const dip = (pod) => Object.assign(pod.status.conditions[0], { lastTransitionTime: LATER })
const probeCount = (pod, type = 'Readiness') =>
  `prober_probe_total{container="c",pod_uid="${pod.metadata.uid}",probe_type="${type}",result="successful"} 1\n`

/** A kubelet of version v1 that has just restarted. The clock moves only when the watch sleeps. */
async function restarted(pods, { metrics = '', version = 'v1', readiness = new KubeletReadiness() } = {}) {
  vi.useFakeTimers({ toFake: ['Date'], now: 0 })
  onTestFinished(() => vi.useRealTimers())
  const client = {
    list: async (_path, read) => pods.map(read),
    text: async () => metrics || Promise.reject(new Error('forbidden')),
    get: async () => ({ metadata: { name: 'w1' }, status: { nodeInfo: { kubeletVersion: version } } }),
  }
  const watch = await PodWatch.open(client, { name: 'w1', kubeletVersion: 'v1' }, { readiness })
  const watching = new AbortController()
  watch.noteKubeletRestart(watching.signal)
  await new Promise(setImmediate)
  watching.abort()
  replaceSleep(async (milliseconds) => vi.setSystemTime(Date.now() + milliseconds))
  return { watch, readiness }
}

const everyMinute = { periodSeconds: 60 }

test.each([
  ['no probe', {}, false, 0],
  ['a liveness probe', { livenessProbe: everyMinute }, false, 0],
  ['a default probe', { readinessProbe: {} }, false, 15],
  ['a startup probe', { startupProbe: everyMinute }, false, 65],
  ['a probe that has passed again', { readinessProbe: everyMinute }, true, 0],
  ['two probes, one of which has passed again', { readinessProbe: everyMinute, startupProbe: {} }, true, 65],
  ['a period beyond the timeout', { readinessProbe: { periodSeconds: 3600 } }, false, 100],
])('a Ready pod with %s is awaited for as long as it could turn unready', async (_, probe, dipped, seconds) => {
  const pod = probedPod('a', 'w1', probe)
  const { watch } = await restarted([pod])
  if (dipped) dip(pod)
  expect([await watch.recovered(patient), Date.now() / 1000]).toEqual([[], seconds])
})

test('after a revert, a probe that has passed once is awaited again', async () => {
  const pod = probedPod('a', 'w1')
  const { watch } = await restarted([pod])
  dip(pod)
  watch.noteRevert()
  expect([await watch.recovered(patient), Date.now() / 1000]).toEqual([[], 15])
})

test('a pod that arrived after the first list is awaited if it was Ready once', async () => {
  const pods = []
  const { watch } = await restarted(pods)
  pods.push(...['was-ready', 'never-ready'].map((name) => probedPod(name, 'w1')))
  for (const pod of pods) {
    setReady(pod, false)
    pod.status.containerStatuses = [{ state: { running: { startedAt: '2026-01-01T00:00:01Z' } } }]
  }
  dip(pods[0])
  expect(await watch.recovered({ ...patient, timeoutMs: 0 })).toEqual(['default/was-ready'])
})

test.each([
  ['fails its probe', 'Running', { readinessProbe: {} }, [], 25],
  ['crashes again and again', 'Running', {}, [], 0],
  ['was still to start', 'Pending', { readinessProbe: {} }, ['default/a'], 100],
])('a pod that %s, and is Ready for a moment after the restart', async (_, phase, probe, blamed, seconds) => {
  const pod = probedPod('a', 'w1', probe)
  pod.status.phase = phase
  setReady(pod, false)
  const { watch } = await restarted([pod])
  setReady(pod, true)
  await watch.areSafe()
  setReady(pod, false)
  expect([await watch.recovered(patient), Date.now() / 1000]).toEqual([blamed, seconds])
})

test.each([
  ['ran the probe, and the pod stayed Ready', (pod) => ({ metrics: probeCount(pod) }), false, true],
  ['ran the probe, and the pod was unready for a moment', (pod) => ({ metrics: probeCount(pod) }), true, false],
  ['has run only a liveness probe', (pod) => ({ metrics: probeCount(pod, 'Liveness') }), false, undefined],
  ['has metrics that cannot be read', () => ({}), false, undefined],
  ['came back as another version', (pod) => ({ metrics: probeCount(pod), version: 'v2' }), false, undefined],
])('what is learned from a kubelet that %s', async (_, kubelet, dipped, keepsReady) => {
  const pod = probedPod('a', 'w1')
  const { watch, readiness } = await restarted([pod], kubelet(pod))
  if (dipped) dip(pod)
  await watch.recovered(patient)
  expect([readiness.keepsReady('v1'), readiness.keepsReady('v2')]).toEqual([keepsReady, undefined])
})

test('pods with probes are safe under a version that keeps them Ready, until one turns unready', async () => {
  const pod = probedPod('a', 'w1')
  const { watch, readiness } = await restarted([pod])
  expect(await watch.areSafe()).toBe(false)
  readiness.note('v1', true)
  expect(await watch.areSafe()).toBe(true)
  dip(pod)
  expect(await watch.areSafe()).toBe(false)
  readiness.note('v1', true)
  expect(readiness.keepsReady('v1')).toBe(false)
})
