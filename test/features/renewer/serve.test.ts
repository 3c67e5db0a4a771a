import { expect, test } from 'vitest'
import { startApiServer } from '../../support/api-server.js'
import { cli } from '../../support/cli.js'

test("it does not take the shell's kubeconfig, and names the rights that it lacks", async () => {
  const intercept = ({ path }) => path.endsWith('/selfsubjectaccessreviews') && { body: { status: { allowed: false } } }
  const api = await startApiServer({ intercept })
  const certlet = cli({ env: { KUBECONFIG: api.kubeconfig() } })
  const unnamed = await certlet.json('serve renewer')
  expect([unnamed.exitCode, unnamed.error.code, api.connections]).toEqual([2, 'usage', 0])
  const { exitCode, error } = await certlet.json(`serve renewer --kubeconfig ${api.kubeconfig()}`)
  expect([exitCode, error.code]).toEqual([2, 'missing-rights'])
  expect(error.message).toMatch(/watch nodes.*create pods.*update leases/)
})
