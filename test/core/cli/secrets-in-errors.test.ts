import { expect, test } from 'vitest'
import { redactSecrets } from '../../../src/core/cli/redact.js'
import { CertletError } from '../../../src/lib/errors.js'
import { cli } from '../../support/cli.js'

test.each([
  'proxy set --pasword S3cret',
  'proxy apply --password=S3cret',
  'pki backup --passphrase S3cret',
  'pki show --json S3cret',
  'proxy set -pS3cret',
  'proxy S3cret',
  'doctor --timeout ops:S3cret@proxy',
])('a mistyped secret is not shown, even under DEBUG: %s', async (line) => {
  const { exitCode, stdout, stderr } = await cli().run(line, { DEBUG: '*' })
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining('    at ')])
  expect(stdout + stderr).not.toMatch(/s3cret/i)
})

test('NODE_DEBUG does not print the environment of a program that certlet starts', async () => {
  const certlet = cli({ env: { NODE_DEBUG: 'child_process', CERTLET_PROXY_CREDENTIALS: 'ops:S3cret' } })
  await certlet.ok('pki init')
  // With no ssh to be found, nothing is dialled.
  const { stderr } = await certlet.run('node bootstrap a --target 127.0.0.1 --via openssh', { PATH: '/nonexistent' })
  expect(stderr).not.toMatch(/s3cret/i)
  expect(stderr).toContain('NODE_DEBUG is ignored')
})

test.each([
  [[], { VAULT_ADDR: 'https://ops:S3cret@vault' }, 'https://ops:S3cret@vault'],
  [['S3cret'], { CERTLET_PASSPHRASE: 'S3cret' }, 'S3cret'],
  [['--no-proxy', 'a', '--password=S3cret'], {}, '--password=S3cret'],
  [['certlet1.0123456789ab.S3cret.n1'], {}, 'certlet1.0123456789ab.S3cret.n1'],
])('an error that quotes %j or %j hides the secret in it', (argv, env, text) => {
  expect(redactSecrets(new CertletError('bad', `cannot use ${text}`, ''), argv, env).message).toMatch(
    /^(?!.*S3cret).*\*{3}/,
  )
})
