import { expect, onTestFinished, test, vi } from 'vitest'
import { writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { ClientIssuer } from '../../../src/features/enrollment/service/client-issuer.js'
import { signerOptions } from '../../../src/features/signer/flags.js'
import { startApiServer } from '../../support/api-server.js'
import { initialised } from '../../support/cli.js'

test("a service takes the shell's cluster only if the folder is pinned", async () => {
  const [certlet, api] = await Promise.all([initialised(), startApiServer()])
  const { dir } = certlet
  await certlet.ok('token create n1')
  vi.stubEnv('KUBECONFIG', api.kubeconfig())
  onTestFinished(() => void vi.unstubAllEnvs())
  for (const open of [() => signerOptions({ dir }), () => ClientIssuer.open(dir, { timeoutMs: 60_000 })]) {
    await expect(open()).rejects.toMatchObject({ code: 'cluster-not-pinned', exitCode: 2 })
  }
  await signerOptions({ dir, kubeconfig: api.kubeconfig() })
  writeClusterRecord(dir, { uid: api.uid, apiEndpoint: '127.0.0.1', serviceRanges: [] })
  await signerOptions({ dir })
})
