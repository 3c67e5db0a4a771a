import { expect, test } from 'vitest'
import { type RotationSteps, runStages } from '../../../src/core/ca-rotation/machine.js'
import { stagesAhead, stageToAbort, stageToContinue, stageToFinish } from '../../../src/core/ca-rotation/order.js'
import { ROTATION_STAGES, type RotationState } from '../../../src/core/ca-rotation/stages.js'

/** What the machine calls. The call named by `failing` is not done, and an interrupt follows the one named by `last`. */
async function callsOf(path, stage, first, { failing = '', last = '' } = {}): Promise<string> {
  const calls: string[] = []
  const work = (name: string) => async () => calls.push(name) > 0 && name !== failing
  const steps: RotationSteps<RotationState> = {
    get interrupted() {
      return calls.includes(last)
    },
    async enter(rotation, next) {
      calls.push(next)
      return { ...rotation, stage: next }
    },
    end: async (_, ended) => void calls.push(ended),
    widenTrust: work('widen'),
    reissue: work('reissue'),
    narrowTrust: work('narrow'),
  }
  await runStages(steps, { path, stage }, first)
  return calls.join(' ')
}

test.each([
  ['cross-signed', 'publishing', 'publishing', 'widen reissuing reissue overlap'],
  ['cross-signed', 'overlap', 'overlap', 'reissue'],
  ['cross-signed', 'overlap', 'retiring', 'retiring narrow finished'],
  ['cross-signed', 'overlap', 'reverting', 'reverting reissue withdrawing narrow aborted'],
  ['cross-signed', 'retiring', 'republishing', 'republishing widen reverting reissue withdrawing narrow aborted'],
  ['bundle-first', 'publishing', 'publishing', 'widen waiting'],
  ['bundle-first', 'waiting', 'waiting', 'widen'],
  ['bundle-first', 'waiting', 'reissuing', 'reissuing reissue overlap'],
  ['compromised', 'reissuing', 'reissuing', 'reissue retiring narrow finished'],
])('%s, found in %s and taken up at %s: %s', async (path, stage, first, calls) => {
  expect(await callsOf(path, stage, first)).toBe(calls)
})

test.each([
  [{ failing: 'reissue' }, 'reissue'],
  [{ failing: 'narrow' }, 'reissue retiring narrow'],
  [{ last: 'reissue' }, 'reissue'],
  [{ last: 'narrow' }, 'reissue retiring narrow finished'],
])('with %o, it stops after: %s', async (trouble, calls) => {
  expect(await callsOf('compromised', 'reissuing', 'reissuing', trouble)).toBe(calls)
})

test('where a plain run, --finish and --abort take up each stage', () => {
  const rows = ROTATION_STAGES.map((stage) => {
    const outcomes = [stageToContinue, stageToFinish, stageToAbort].map((choose) => {
      try {
        return choose({ stage, path: 'cross-signed' }, 'rotate')
      } catch (error) {
        return error.code
      }
    })
    return `${stage}: ${outcomes.join(' ')}`
  })
  expect(rows).toEqual([
    'publishing: publishing ca-still-needed withdrawing',
    'waiting: waiting ca-still-needed withdrawing',
    'reissuing: reissuing retiring reverting',
    'overlap: overlap retiring reverting',
    'retiring: retiring retiring republishing',
    'republishing: rotation-aborting ca-still-needed republishing',
    'reverting: rotation-aborting ca-still-needed reverting',
    'withdrawing: rotation-aborting ca-still-needed withdrawing',
  ])
})

test('a plan ends where the run would', () => {
  expect(stagesAhead({ stage: 'publishing', path: 'cross-signed' })).toEqual(['publishing', 'reissuing'])
  expect(stagesAhead({ stage: 'reissuing', path: 'expired' })).toEqual(['reissuing', 'retiring'])
})
