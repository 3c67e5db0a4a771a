import { expect, test } from 'vitest'
import { AnswerCache } from '../../../src/lib/transport/answer-cache.js'

test('a lasting answer serves the next run once, and a one-time code never', async () => {
  let typed = 0
  const terminal = { secret: async () => `typed ${++typed}`, confirm: async () => ++typed > 0 }
  const answers = new AnswerCache()
  const first = answers.forNextRun(terminal)
  expect([await first.secret('Key', 'lasting'), await first.secret('Key', 'lasting')]).toEqual(['typed 1', 'typed 2'])
  await first.secret('Code')
  await first.confirm('Trust A?', 'lasting')

  const second = answers.forNextRun(terminal)
  expect([await second.secret('Key', 'lasting'), await second.confirm('Trust A?', 'lasting')]).toEqual([
    'typed 2',
    true,
  ])
  expect([await second.secret('Key', 'lasting'), await second.secret('Code')]).toEqual(['typed 5', 'typed 6'])
  await second.confirm('Trust B?', 'lasting')
  expect(typed).toBe(7)
})
