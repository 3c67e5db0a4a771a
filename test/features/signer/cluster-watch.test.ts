import { expect, test } from 'vitest'
import { withEarlierReserved } from '../../../src/features/signer/cluster-watch.js'

const earlier = { serviceRanges: ['10.96.0.0/16'], apiEndpoints: ['api.example.com'], forbidden: [] }

test('a refused read frees no reserved name', () => {
  const refused = { serviceRanges: [], apiEndpoints: ['10.96.0.1'], forbidden: ['servicecidrs'] }
  expect(withEarlierReserved(refused, earlier)).toEqual({
    serviceRanges: ['10.96.0.0/16'],
    apiEndpoints: ['api.example.com', '10.96.0.1'],
    forbidden: ['servicecidrs'],
  })
})

test('a whole read replaces the earlier one', () => {
  const whole = { serviceRanges: ['10.100.0.0/16'], apiEndpoints: [], forbidden: [] }
  expect(withEarlierReserved(whole, earlier)).toEqual(whole)
})
