import { expect, test } from 'vitest'
import { parseLifetime } from '../../../src/features/cluster-certs/renew/lifetime.js'
import { DAY, HOUR } from '../../../src/lib/duration.js'

test.each([
  ['180d', 180 * DAY],
  ['8760h0m0s', 365 * DAY],
  ['1h30m', 1.5 * HOUR],
  ['180s', HOUR / 20],
  [undefined, undefined],
])('--lifetime %s is taken', (text, expected) => expect(parseLifetime(text)).toBe(expected))

test.each([
  ['12m', 'not months'],
  ['120 m', 'not months'],
  ['30s', 'too short'],
  ['365', 'not a length of time'],
])('--lifetime %s is refused', (text, cause) => expect(() => parseLifetime(text)).toThrow(cause))
