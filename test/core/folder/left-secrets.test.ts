import fc from 'fast-check'
import { expect, test } from 'vitest'
import { isSameMachine, MachineIndex } from '../../../src/core/folder/left-secrets.js'
import { seeded } from '../../support/arbitraries.js'

const host = fc.constantFrom('a', 'b', '192.0.2.1', '192.0.2.2')
const holder = fc.record({
  node: fc.record({ name: host, target: host, via: fc.constant('ssh'), port: fc.constantFrom(undefined, 2222) }),
  pin: fc.constantFrom(undefined, 'one key', 'another key'),
  address: fc.option(host, { nil: undefined }),
})

test('the index finds what comparing with every record finds, in the same order', () => {
  const property = fc.property(fc.array(holder, { minLength: 8 }), holder, (records, wanted) => {
    expect(new MachineIndex(records).recordsOf(wanted)).toEqual(records.filter((each) => isSameMachine(each, wanted)))
  })
  fc.assert(property, seeded(200))
})

test('a search reads no record of another machine, even among clones that share a host key', () => {
  let reads = 0
  const clone = (name) => ({
    pin: 'one key',
    get node() {
      reads++
      return { name, target: name, via: 'ssh' }
    },
  })
  const index = new MachineIndex(['a', 'b', 'c'].map(clone))
  reads = 0
  expect(index.recordsOf({ pin: 'one key', node: { name: 'd', target: 'd', via: 'ssh' } })).toEqual([])
  expect(reads).toBe(0)
})
