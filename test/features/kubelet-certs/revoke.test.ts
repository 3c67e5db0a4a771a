import { expect, test } from 'vitest'
import { cli, snapshot } from '../../support/cli.js'

test('certs revoke says first that nothing was revoked, fails, writes nothing, and fills in the name', async () => {
  const certlet = cli()
  const { exitCode, stdout } = await certlet.run(['certs', 'revoke', 'Worker-3'])
  expect([exitCode, snapshot(certlet.dir)]).toEqual([1, {}])
  expect(stdout).toMatch(/^Nothing was revoked\./)
  expect(stdout).toContain('kubectl delete node worker-3\n')
})

test('a name that a shell would run is not put into a command', async () => {
  const { exitCode, stdout } = await cli().run(['certs', 'revoke', 'a;reboot'])
  expect([exitCode, stdout]).toEqual([2, ''])
})
