import { expect, test } from 'vitest'
import { watchPods } from '../../../src/core/rollout/pod-watch.js'
import { connect, replaceSleep } from '../../lib/kube/support.js'
import { failure, podObject, setReady, startApiServer } from '../../support/api-server.js'

const patient = { timeoutMs: 100_000, step() {} }

/** Watches the pods of w1, and then makes every pod unready, as a restart would. */
async function afterRestart(pods) {
  const api = await startApiServer({ pods })
  const watch = await watchPods({ client: await connect(api.kubeconfig()) }, 'w1')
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
  const watch = await watchPods({ client: await connect(api.kubeconfig()) }, 'w1', Date.parse('2021-01-01'))
  expect(await watch.recovered({ ...patient, timeoutMs: 0 })).toEqual(['default/new'])
})
