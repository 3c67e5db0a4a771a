import { afterEach, expect, test, vi } from 'vitest'
import { ProgressDisplay } from '../../../src/core/cli/progress.js'
import { runReport } from '../../../src/core/cli/results.js'
import { CertletError } from '../../../src/lib/errors.js'
import { cli } from '../../support/cli.js'

afterEach(() => vi.restoreAllMocks())

async function printed(results, verbose = false) {
  const lines = []
  vi.spyOn(process.stderr, 'write').mockImplementation((text) => lines.push(...text.trimEnd().split('\n')))
  const progress = await ProgressDisplay.open(verbose)
  progress.begin(results.length)
  for (const result of results) progress.finish(result.name, result)
  progress.close()
  return lines
}

const failed = (name, message, outcome = 'failed') => ({
  name,
  outcome,
  error: new CertletError('unreachable', message, 'Check NAME.'),
})

test('a failure that nodes share is printed once, whatever their addresses, and every node is named', async () => {
  const hosts = ['192.0.2.1:22', 'ops@192.0.2.2:2222', '[2001:db8::1]:22', 'd:22', 'w5.example.com:22']
  const results = hosts.map((host, index) => failed('abcde'[index], `cannot reach ${host}: refused`))
  results.splice(1, 0, failed('z', 'cannot reach 192.0.2.9:22: timed out'))
  expect(await printed(results)).toEqual([
    '✖ a: cannot reach 192.0.2.1:22: refused',
    '  Check a.',
    '✖ z: cannot reach 192.0.2.9:22: timed out',
    '  Check z.',
    '✖ b, c, d, e: the same failure as a',
  ])
  const { text, json } = runReport({ nodes: results, stopped: undefined, resumable: false }, false)
  expect(text).toBe('6 nodes: 6 failed\n  unreachable: a, z, b, c, d, e')
  expect(json.nodes.map(({ error }) => error.message)).toEqual(results.map(({ error }) => error.message))
  expect((await printed(results, true)).filter((line) => line.includes('cannot reach'))).toHaveLength(6)
})

test('failures that differ in a date, a file or the state of the node are each printed', async () => {
  const results = [
    failed('a', 'it expired on 2027-01-01'),
    failed('b', 'it expired on 2027-03-01'),
    failed('c', 'kubelet.crt is missing'),
    failed('d', 'kubelet.key is missing'),
    failed('e', 'kubelet.key is missing', 'undone'),
  ]
  expect((await printed(results)).filter((line) => line.startsWith('✖'))).toHaveLength(5)
})

test('a rollback reads as a success and an undone change as a failure, and JSON calls both rolled-back', async () => {
  const nodes = [{ name: 'a', outcome: 'rolled-back' }, failed('b', 'the port was not back', 'undone')]
  expect(await printed(nodes)).toEqual([
    '✔ a: rolled back',
    '✖ b: failed, and was undone: the port was not back',
    '  Check b.',
  ])
  const { text, json } = runReport({ nodes, stopped: undefined, resumable: false }, false)
  expect(text).toContain('2 nodes: 1 rolled back, 1 failed and undone')
  expect(json.nodes.map(({ outcome }) => outcome)).toEqual(['rolled-back', 'rolled-back'])
})

test('help shows the common flags first, and groups the rest', async () => {
  const { stdout } = await cli().run('certs rotate --help')
  expect(stdout).toContain('$ certlet certs rotate [NAME...] [FLAGS]\n')
  const groups = ['FLAGS', ...['ROLLOUT', 'KUBERNETES', 'CONNECTION', 'ADVANCED', 'GLOBAL'].map((g) => `${g} FLAGS`)]
  expect(stdout.match(/^.*FLAGS$/gm)).toEqual(groups)
  const common = stdout.slice(stdout.indexOf('\nFLAGS'), stdout.indexOf('ROLLOUT')).match(/^ +(-\w, )?--[\w-]+/gm)
  expect(common.map((line) => line.split('--')[1])).toEqual(['verbose', 'if-needed', 'no-restart', 'role', 'dry-run'])
})

test('a log gets the time left once a minute at most, and a dry run ends with it', async () => {
  const write = vi.spyOn(process.stderr, 'write').mockImplementation(() => true)
  const progress = await ProgressDisplay.open(false)
  progress.begin(30)
  for (const milliseconds of [5000, 180_000, 170_000]) progress.timeLeft(milliseconds)
  progress.close()
  expect(write.mock.calls).toEqual([['0 of 30 nodes done, about 3m left\n']])
  expect(runReport({ nodes: [], estimate: [80_000, 176_000] }, true).text).toContain('takes about 80s to 3m.')
})
