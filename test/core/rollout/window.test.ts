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

test('in any order of events, the restarted nodes under watch never exceed those that passed plus the window', async () => {
  const verdict = fc.constantFrom('proven', 'proven', 'proven', 'proven', 'failed')
  const kind = fc.constantFrom('holds', 'releases', 'releases', 'reloads', 'restarts unexpectedly')
  const nodes = fc.array(fc.record({ verdict, kind }), { maxLength: 30, size: 'max' })
  let mostBeyondWindow = 0
  const property = fc.asyncProperty(fc.scheduler(), nodes, fc.integer({ min: 1, max: 4 }), async (s, all, window) => {
    const gate = new RolloutWindow(all.length, { window, maxActive: 12, maxFailures: 1, canary: true })
    const pause = () => s.schedule(Promise.resolve())
    const seen = { holding: 0, watched: 0, expected: 0, passed: 0 }
    async function restart({ kind, verdict }, slot) {
      const expected = kind === 'restarts unexpectedly' ? 0 : 1
      seen.expected += expected
      expect(++seen.watched).toBeLessThanOrEqual(seen.passed + window)
      if (seen.passed === 0) expect(seen.expected).toBeLessThanOrEqual(1)
      mostBeyondWindow = Math.max(mostBeyondWindow, seen.watched - window)
      await pause()
      slot.noteRestart(true)
      if (kind === 'releases') {
        seen.holding--
        slot.hold(false)
      }
      await pause()
      if (kind === 'releases') seen.holding++
      seen.watched--
      seen.expected -= expected
      if (verdict === 'proven') seen.passed++
    }
    async function change(node) {
      const slot = gate.enter()
      if (!(await slot.take())) return slot.leave('untouched')
      expect(++seen.holding).toBeLessThanOrEqual(window)
      await pause()
      const begun = await slot.beginChange(() => node.kind === 'holds' || node.kind === 'releases')
      if (begun) await (node.kind === 'reloads' ? pause() : restart(node, slot))
      seen.holding--
      slot.leave(begun ? node.verdict : 'untouched')
    }
    await s.waitFor(Promise.all(all.map(change)))
  })
  await fc.assert(property, seeded(100))
  expect(mostBeyondWindow).toBeGreaterThan(2)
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
