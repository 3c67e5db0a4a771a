import { expect, test, vi } from 'vitest'
import { withKeepalive } from '../../../src/core/node/keepalive.js'
import { CertletError } from '../../../src/lib/errors.js'

vi.mock('node:timers/promises', async (original) => {
  const timers = await original()
  return { ...timers, setTimeout: (_delay, value, options) => timers.setImmediate(value, options) }
})

const failure = (code) => new CertletError(code, code, '')

test('a refused ping counts as an answer, and an unanswered one ends the wait', async () => {
  const run = vi.fn()
  run.mockResolvedValueOnce({}).mockRejectedValueOnce(failure('refused')).mockRejectedValueOnce(failure('timeout'))
  await expect(withKeepalive({ run }, new Promise(() => {}), 1000)).rejects.toMatchObject({ code: 'timeout' })
  expect(run).toHaveBeenCalledTimes(3)
})

test('no ping is sent once the command has ended', async () => {
  const run = vi.fn().mockResolvedValue({})
  expect(await withKeepalive({ run }, Promise.resolve('done'), 1000)).toBe('done')
  await new Promise((resolve) => setImmediate(resolve))
  expect(run).not.toHaveBeenCalled()
})
