import { createHash } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { scratch } from '../../../support/cli.js'

const example = parse(readFileSync(new URL('../../../../templates/cloud-init/enroll.yaml', import.meta.url), 'utf8'))

/** Runs the example's script in a scratch folder, where what it downloads is a shell script. */
async function boot(executable, digest = createHash('sha256').update(executable).digest('hex')) {
  const dir = scratch()
  const files = { served: executable, token: '', curl: '#!/bin/sh\ncp served .certlet.new\n' }
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(dir, name), text, { mode: 0o755 })
  }
  const script = example.write_files
    .find(({ path }) => path === '/run/certlet/enroll')
    .content.replace(/\/usr\/local\/bin|\/run\/certlet/g, '.')
    .replace('EXECUTABLE_SHA256', digest)
  const options = { cwd: dir, env: { PATH: `${dir}:${process.env.PATH}` }, reject: false }
  const { exitCode, stdout } = await execa('sh', ['-c', script], options)
  const [installed, token] = ['certlet', 'token'].map((name) => existsSync(join(dir, name)))
  return { exitCode, installed, token, said: stdout }
}

test('a node enrolls with its timer, and keeps no token', async () => {
  const { said, ...rest } = await boot('#!/bin/sh\necho "$*"\n')
  expect(rest).toEqual({ exitCode: 0, installed: true, token: false })
  expect(said).toMatch(/^agent enroll --server SERVER_URL --ca-pin CA_PIN --token-file \S+$/m)
})

test('one whose enrollment ends badly keeps the token, to try again', async () => {
  expect(await boot('#!/bin/sh\nexit 1\n')).toMatchObject({ exitCode: 1, installed: true, token: true })
})

test('a download with another digest is not installed', async () => {
  expect(await boot('#!/bin/sh\n', '0'.repeat(64))).toMatchObject({ exitCode: 1, installed: false })
})
