import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { watchUnits } from '../../../src/core/node/unit-watch.js'
import { connectTo, sandboxNode } from '../../support/local-node.js'

test('a unit whose new process got the same PID has not stayed up', async () => {
  const node = await sandboxNode()
  node.addRuntime('containerd')
  const watched = { node: await connectTo(node), units: ['containerd'] }
  node.standIn('sleep', ':')
  expect(await watchUnits(watched, 1000)).toBe(true)

  const stat = join(node.root, 'proc', readFileSync(join(node.root, 'run/containerd.pid'), 'utf8').trim(), 'stat')
  const fields = readFileSync(stat, 'utf8').split(' ')
  fields[21] = `${Number(fields[21]) + 1}`
  writeFileSync(`${stat}.later`, fields.join(' '))
  node.standIn('sleep', `mv ${stat}.later ${stat}`)
  await expect(watchUnits(watched, 1000)).rejects.toMatchObject({ code: 'did-not-settle' })
})
