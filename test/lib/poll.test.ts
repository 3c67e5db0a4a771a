import { expect, test } from 'vitest'
import { pollUntil, retryUntil } from '../../src/lib/poll.js'

const counter =
  (count = 0) =>
  async () =>
    ++count
const patient = { timeoutMs: 60_000, intervalMs: 1 }

test('polling ends when done, and reads once even with no time or an aborted signal', async () => {
  expect(await pollUntil(counter(), (count) => count === 3, patient)).toBe(3)
  expect(await pollUntil(counter(), () => false, { ...patient, timeoutMs: 0 })).toBe(1)
  expect(await pollUntil(counter(), () => false, { ...patient, signal: AbortSignal.abort() })).toBe(1)
})

test('a retry returns the first success, or throws the last error', async () => {
  const flaky =
    (next = counter()) =>
    async () => {
      const count = await next()
      if (count < 3) throw new Error(`try ${count}`)
      return count
    }
  expect(await retryUntil(flaky(), patient)).toBe(3)
  await expect(retryUntil(flaky(), { ...patient, timeoutMs: 0 })).rejects.toThrow('try 1')
})
