import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli, initialised, scratch, snapshot } from '../../support/cli.js'
import { ask } from '../../support/https.js'
import { opensslVerify } from '../../support/openssl.js'
import { startSigner } from '../../support/service.js'
import { signerCluster } from '../../support/signer-loop.js'

const POLICY = ['--allow-cidr', '10.0.0.0/8']
const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/certlet-signer'

test('on a folder it denies garbage, signs what follows, keeps the ledger, and gives up the Lease', async () => {
  const { api, file, decided, leaf } = await signerCluster()
  const certlet = await initialised({ env: { KUBECONFIG: api.kubeconfig() } })
  const [ca, config] = ['pki/kubelet-ca.crt', 'certlet.yaml'].map(certlet.read)
  const [tokenFile, bearer] = [join(scratch(), 'token'), 'a-token-of-some-length']
  const flags = [...POLICY, '--metrics-auth', 'token', '--metrics-token-file', tokenFile]
  const { url, logs, stop } = await startSigner(certlet, flags)
  file('garbage', 'n1', [], { pem: 'garbage' })
  expect((await decided('garbage')).reason).toBe('CertletBadRequest')
  file('good', 'n1', ['n1', '10.0.0.1'])
  await decided('good')
  expect(opensslVerify(leaf('good').toString(), ca, { name: '10.0.0.1' })).toBe('OK')
  expect(certlet.read('state/ledger.jsonl')).toContain(leaf('good').serialNumber)
  expect(certlet.read('certlet.yaml')).toBe(config)

  const get = (path) => ask(url + path, { ca, bearer })
  expect([(await get('/readyz')).status, (await get('/metrics')).status]).toEqual([200, 403])
  writeFileSync(tokenFile, bearer)
  expect((await get('/metrics')).text).toMatch(/^certlet_signer_leader 1$/m)
  expect(JSON.parse((await get('/configz')).text).signer).toMatchObject({
    allowCidrs: ['10.0.0.0/8'],
    inventory: 'folder',
  })
  expect((await stop()).exitCode).toBe(0)
  expect([logs[0].event, logs.at(-1).event]).toEqual(['listening', 'stopped'])
  expect(api.objects[LEASE].spec.holderIdentity).toBe('')
})

test('with no folder and no --listen it opens no port and writes no file', async () => {
  const { api, file, decided } = await signerCluster()
  const certlet = cli({ env: { KUBECONFIG: api.kubeconfig() } })
  const running = certlet.run(['serve', 'signer', '--approve-only', '--json', ...POLICY])
  file('a', 'n1', ['n1'])
  await decided('a').finally(() => running.kill('SIGINT'))
  const { exitCode, stdout } = await running
  expect([exitCode, JSON.parse(stdout)]).toMatchObject([0, { url: null, signs: 'approve-only' }])
  expect([snapshot(certlet.dir), snapshot(certlet.env.HOME)]).toEqual([{}, {}])
})

test("in a pod with no kubeconfig, it does not take the pod's cluster for the tenant", async () => {
  const { api } = await signerCluster()
  const env = { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: new URL(api.url).port }
  const refused = await cli({ env }).json(['serve', 'signer', '--approve-only', ...POLICY])
  expect([refused.exitCode, refused.error.code, api.connections]).toEqual([2, 'no-kubeconfig', 0])
})
