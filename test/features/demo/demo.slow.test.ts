import { readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, onTestFinished, test, vi } from 'vitest'
import { cli, entry, scratch } from '../../support/cli.js'

/** The demo, with a HOME, a working folder and a temporary folder that must all stay empty. */
function demo(args = [], env = {}) {
  const certlet = cli({ executable: entry, env: { TMPDIR: scratch(), ...env } })
  const running = certlet.run(['demo', ...args])
  onTestFinished(() => void running.kill())
  const output = { text: '' }
  running.stdout.on('data', (chunk) => {
    output.text += chunk
  })
  const printed = (pattern) => vi.waitFor(() => expect(output.text).toMatch(pattern), { timeout: 100_000 })
  const leftovers = () => [certlet.dir, certlet.env.HOME, certlet.env.TMPDIR].flatMap((dir) => readdirSync(dir))
  return { running, output, printed, leftovers }
}

test('repairs an expired cluster and verifies its kubelets, whatever the settings of whoever runs it', async () => {
  const { running, leftovers } = demo([], { CERTLET_DIR: 'real-cluster', CERTLET_CA_KEY_FILE: 'real.key' })
  const { exitCode, stdout, stderr } = await running
  expect(exitCode, stderr).toBe(0)
  expect(stdout).toMatch(/stand-ins.*ECONNREFUSED.*expired.*cluster renew.*node-3 +Ready/s)
  expect(stdout).toMatch(/sandbox.*node-3 +rejected: DEPTH_ZERO_SELF_SIGNED_CERT.*node-3.demo.example +verified/s)
  expect(leftovers()).toEqual([])
})

test('--keep leaves the nodes up until Ctrl-C, and the commands that it suggests work', async () => {
  const { running, output, printed, leftovers } = demo(['--keep', '--json'])
  await printed(/\n}\n/)
  const { rotated, kept } = JSON.parse(output.text)
  const { nodes } = JSON.parse((await execa(kept.certlet, ['certs', 'status', '--json'])).stdout)
  expect(nodes.map(({ status, serial }) => [status, BigInt(`0x${serial}`)])).toEqual(
    rotated.map(({ serial }) => ['ok', BigInt(`0x${serial}`)]),
  )
  for (const line of kept.commands) await execa('sh', ['-c', line])
  running.kill('SIGINT')
  expect((await running).exitCode).toBe(0)
  expect(leftovers()).toEqual([])
})

test('Ctrl-C halfway leaves nothing behind', async () => {
  // With --keep, the demo cannot end before the signal comes.
  const { running, printed, leftovers } = demo(['--keep'])
  await printed(/\$ certlet cluster renew/)
  running.kill('SIGINT')
  expect((await running).signal).toBeUndefined()
  expect(leftovers()).toEqual([])
})

test('a failing step is named, and leaves nothing behind', async () => {
  const almostNothing = scratch()
  symlinkSync((await execa('sh', ['-c', 'command -v mkfifo'])).stdout, join(almostNothing, 'mkfifo'))
  const { running, leftovers } = demo([], { PATH: almostNothing })
  const { exitCode, stdout, stderr } = await running
  expect(stdout).toContain('The repair of an expired cluster is left out')
  expect(stderr).toMatch(/"certlet node bootstrap node-1 .*" failed/)
  expect([exitCode, leftovers()]).toEqual([1, []])
})
