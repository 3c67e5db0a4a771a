import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, onTestFinished, test } from 'vitest'
import { readReply } from '../../../src/core/node/reply.js'
import { composeScript } from '../../../src/core/node/script.js'
import { WATCH_UNITS } from '../../../src/core/node/unit-watch.js'
import { startSandbox } from '../../support/sandbox.js'

test('a unit whose new process got the same PID has not stayed up', async () => {
  const box = await startSandbox()
  onTestFinished(() => box.close())
  const [node] = box.nodes
  node.addRuntime('containerd')
  const watch = async (instances) => {
    const input = composeScript(WATCH_UNITS, {
      mark: 'm',
      pki_dir: '/pki',
      units: 'containerd',
      instances,
      seconds: 0,
    })
    return readReply(await execa('sh', { input, env: node.env, extendEnv: false, stripFinalNewline: false }), 'm')
  }
  const instances = (await watch('')).text('instances')
  expect((await watch(instances)).text('instances')).toBe(instances)

  const stat = join(node.root, 'proc', readFileSync(join(node.root, 'run/containerd.pid'), 'utf8').trim(), 'stat')
  const fields = readFileSync(stat, 'utf8').split(' ')
  fields[21] = `${Number(fields[21]) + 1}`
  writeFileSync(stat, fields.join(' '))
  expect((await watch(instances)).text('exited')).toBe('containerd')
})
