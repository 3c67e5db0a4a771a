import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { compress, ownBundle, splitIntoParts } from '../../../../src/features/setup/install/bundle.js'
import { readTemplate } from '../../../../src/lib/templates.js'
import { scratch } from '../../../support/cli.js'

/** Runs the pods' command on `stored`, the contents of the ConfigMaps. */
async function start(parts, stored, ...args) {
  const [source, target] = [scratch(), join(scratch(), 'certlet')]
  for (const [index, { digest }] of parts.entries()) writeFileSync(join(source, digest), stored[index])
  const digests = parts.map(({ digest }) => digest).join(',')
  const command = ['--input-type=module', '--eval', readTemplate('pod/start-service.js'), '--']
  const result = await execa(process.execPath, [...command, source, target, digests, ...args], { reject: false })
  return { ...result, unpacked: existsSync(target) }
}

const program = (text) => ({ 'bin/run.js': `console.log('${text}', ...process.argv.slice(2))` })

test("certlet's bundle fits into ConfigMaps, and runs the signer with nothing beside it", async () => {
  const { parts } = ownBundle()
  const stored = parts.map(compress)
  for (const { length } of stored) expect(length).toBeLessThan(0.9 * 2 ** 20)
  const { exitCode, stderr } = await start(parts, stored, 'serve', 'signer', '--in-cluster', '--ca-secret=ca')
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining('cannot log in as a pod')])
})

test('parts may end inside a character', async () => {
  const parts = splitIntoParts(program('✔✔✔✔✔✔✔✔'), 7)
  expect((await start(parts, parts.map(compress), 'serve', '--flag')).stdout).toBe('✔✔✔✔✔✔✔✔ serve --flag')
})

test('a bundle with one changed part is neither unpacked nor run', async () => {
  const [parts, changed] = [splitIntoParts(program('good'), 20), splitIntoParts(program('evil'), 20)]
  expect(await start(parts, changed.map(compress))).toMatchObject({
    exitCode: 1,
    stdout: '',
    stderr: expect.stringContaining(`does not have the SHA-256 ${parts[1].digest}`),
    unpacked: false,
  })
})
