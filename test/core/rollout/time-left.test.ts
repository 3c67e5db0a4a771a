import { expect, test } from 'vitest'
import { describeEstimate, estimateRestarts, TimeLeft } from '../../../src/core/rollout/time-left.js'

const STRICT = { window: 3, canary: true }
const AUTO = { ...STRICT, maxActive: 32 }

test.each([
  [1, AUTO, 'about 16s'],
  [30, STRICT, 'about 3m'],
  // Rounds of 1, 4, 8, 16 and 1.
  [30, AUTO, 'about 80s to 3m'],
  [5000, { window: 64, maxActive: 128, canary: true }, 'about 11m to 21m'],
])('%i restarts under %o take %s', (nodes, limits, text) => {
  expect(describeEstimate(estimateRestarts(nodes, 15_000, limits))).toBe(text)
})

test.each([
  ['held its slot', { tookMs: 20_000, released: false }, 0, 10 * 20_000],
  ['gave its slot up', { tookMs: 20_000, released: true }, 0, 4 * 20_000],
  ['held its slot, and 20 needed nothing', { tookMs: 20_000, released: false }, 20, 3 * 20_000],
])('the time left for 30 nodes, once the first has %s', (_, restart, skipped, milliseconds) => {
  const left = new TimeLeft(30, 15_000, AUTO)
  for (let node = 0; node < 30; node++) left.noteBegin()
  for (let node = 0; node < skipped; node++) left.noteEnd()
  left.noteEnd(restart)
  expect(left.milliseconds).toBe(milliseconds)
})
