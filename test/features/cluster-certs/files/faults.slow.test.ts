import { describe, test } from 'vitest'
import { strike } from './faults.js'
import { failingProof } from './scene.js'

describe.for([
  ['a change that works', {}],
  ['a change whose proof fails', failingProof],
])('%s', ([, change]) => {
  test.for(['script', 'disk'])('leaves whole pairs after a fault of the %s at any step', async (fault) => {
    const steps = await strike(fault, 0, change)
    for (let step = 1; step <= steps; step++) await strike(fault, step, change)
  })
})
