import { describe, expect } from 'vitest'
import { testUnderFaults } from '../../support/transaction-faults.js'
import { pairScene } from './pair-scene.js'

async function reloadScene(joined) {
  const scene = await pairScene({ joined })
  await scene.node.reloadPairs()
  const { restarts } = scene.node
  // Only a disk that is too full for the nudge leads to a restart.
  const afterRun = (story) => story.includes('the disk fills') || expect(scene.node.restarts, story).toBe(restarts)
  return { ...scene, afterRun }
}

describe('a rotation by reload', () => testUnderFaults(() => reloadScene(true)))
describe('a first bootstrap by reload', () => testUnderFaults(() => reloadScene(false)))
