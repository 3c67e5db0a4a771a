import { getEventListeners } from 'node:events'
import { expect, test } from 'vitest'
import { rollOut, SINGLE_NODE } from '../../../src/core/rollout/roll-out.js'

function contextWith(interrupt) {
  const progress = { begin() {}, finish() {} }
  return { interrupt, progress, cluster: {}, connections: { use: async (_spec, work) => work() } }
}

const job = { work: async () => ({ name: 'a', outcome: 'skipped' }) }

test('a finished rollout leaves no listener on the interrupt, since a CA rotation runs many', async () => {
  const { signal } = new AbortController()
  const report = await rollOut(contextWith(signal), { name: 'a' }, SINGLE_NODE, job)
  expect(report.nodes).toMatchObject([{ outcome: 'skipped' }])
  expect(getEventListeners(signal, 'abort')).toEqual([])
})

test('a rollout that begins after an interrupt starts no node', async () => {
  const report = await rollOut(contextWith(AbortSignal.abort()), { name: 'a' }, SINGLE_NODE, job)
  expect(report).toMatchObject({ stopped: 'interrupted', nodes: [{ outcome: 'not-started' }] })
})
