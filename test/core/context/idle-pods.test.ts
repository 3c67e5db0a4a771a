import { expect, test } from 'vitest'
import { IdlePods } from '../../../src/core/context/idle-pods.js'

function pool(limit = 2) {
  const idle = new IdlePods(limit)
  const events: string[] = []
  const lend = (node: string, pin?: string) =>
    idle.lend(node, pin, async () => {
      events.push(`start ${node}`)
      const run = async (script: string) => (script === 'fail' ? Promise.reject(new Error('lost')) : {})
      return { identity: `machine ${node}`, run, close: async () => void events.push(`close ${node}`) } as never
    })
  return { lend, events }
}

test('a node is given its earlier pod again, but never one that is in use', async () => {
  const { lend, events } = pool()
  const first = await lend('a')
  await first.close()
  const second = await lend('a', 'machine a')
  await first.close()
  expect(events).toEqual(['start a'])

  const third = await lend('a')
  await Promise.all([second.close(), third.close()])
  expect(events).toEqual(['start a', 'start a', 'close a'])
})

test('a pod in which a script failed is closed, so that a reconnection gets a new one', async () => {
  const { lend, events } = pool()
  const pod = await lend('a')
  await expect(pod.run('fail', 1)).rejects.toThrow('lost')
  await pod.close()
  await lend('a')
  expect(events).toEqual(['start a', 'close a', 'start a'])
})

test('an idle pod does not get round the pin of another machine', async () => {
  const { lend, events } = pool()
  await (await lend('a')).close()
  await lend('a', 'machine other')
  expect(events).toEqual(['start a', 'start a'])
})

test('beyond the limit, the pod that has been idle longest is closed', async () => {
  const { lend, events } = pool()
  for (const node of ['a', 'b', 'a', 'c']) await (await lend(node)).close()
  expect(events).toEqual(['start a', 'start b', 'start c', 'close b'])
})
