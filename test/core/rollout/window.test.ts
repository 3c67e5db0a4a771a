import fc from 'fast-check'
import pMap from 'p-map'
import { expect, test } from 'vitest'
import { RolloutWindow, windowOf } from '../../../src/core/rollout/window.js'
import { seeded } from '../../support/arbitraries.js'

test.each([
  [{ percent: 10 }, 3, 1],
  [{ percent: 10 }, 29, 2],
  [{ percent: 10 }, 5000, 64],
  [{ nodes: 32 }, 100, 32],
  [{ nodes: 500 }, 1000, 64],
])('a window of %o over %i nodes is %i', (size, total, window) => {
  expect(windowOf(size, total)).toBe(window)
})

test('in any order of events: one at a time until a proof, never past the window, none after the budget', async () => {
  const node = fc.constantFrom('proven', 'proven', 'proven', 'unreachable', 'untouched', 'failed', 'in-doubt')
  const inputs = [fc.scheduler(), fc.array(node, { maxLength: 25 }), fc.integer({ min: 1, max: 6 }), fc.nat(3)]
  const property = fc.asyncProperty(...inputs, async (scheduler, fates, window, maxFailures) => {
    const gate = new RolloutWindow(fates.length, { window, maxFailures, canary: true })
    const pause = () => scheduler.schedule(Promise.resolve())
    const seen = { inside: 0, failures: 0, proven: false, left: 0 }
    const all = pMap(
      fates,
      async (fate) => {
        const turn = gate.enter()
        await pause()
        const admitted = fate !== 'unreachable' && (await turn.take())
        if (admitted) {
          expect(++seen.inside).toBeLessThanOrEqual(seen.proven ? window : 1)
          expect(seen.failures).toBeLessThanOrEqual(maxFailures)
          await pause()
          seen.inside--
          seen.proven ||= fate === 'proven'
          seen.failures += { failed: 1, 'in-doubt': 2 }[fate] ?? 0
        }
        turn.leave(admitted ? fate : 'untouched')
        return admitted || fate === 'unreachable'
      },
      { concurrency: 8 },
    )
    const started = await scheduler.waitFor(all)
    expect(gate.stopped).toBe(seen.failures > maxFailures ? 'failures' : undefined)
    if (!gate.stopped) expect(started).not.toContain(false)
  })
  await fc.assert(property, seeded(200))
})

test('after the canary the window fills, and a place is kept only while a node waits for it', async () => {
  const gate = new RolloutWindow(4, { window: 2, maxFailures: 1, canary: true })
  const turns = [0, 1, 2, 3].map(() => gate.enter())
  const admitted = []
  for (const index of [3, 2, 1, 0]) turns[index].take().then(() => admitted.push(index))
  const after = async (act) => {
    act()
    await new Promise(setImmediate)
    return [[...admitted], turns[0].unneeded.aborted]
  }
  expect(await after(() => {})).toEqual([[0], false])
  expect(await after(() => turns[0].leave('proven'))).toEqual([[0, 1, 2], false])
  expect(await after(() => turns[2].leave('proven'))).toEqual([[0, 1, 2, 3], true])
})
