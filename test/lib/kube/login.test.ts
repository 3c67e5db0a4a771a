import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { inspect } from 'node:util'
import { expect, onTestFinished, test, vi } from 'vitest'
import { base64, clusterPki, startApiServer, TOKEN } from '../../support/api-server.js'
import { connect, failureOf, NAMESPACE } from './support.js'

const V1 = 'client.authentication.k8s.io/v1'
const PLUGIN = '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$HERE/runs"\ncat "$HERE/$1"\n'

/** A server, and a client whose plugin prints whatever was last given to `offer`. */
async function withPlugin({ exec = {}, cluster = {}, script = PLUGIN, timeoutMs = 60_000 } = {}) {
  const api = await startApiServer()
  writeFileSync(join(api.dir, 'plugin'), script, { mode: 0o755 })
  const env = [{ name: 'HERE', value: api.dir }]
  const user = {
    exec: { apiVersion: V1, command: './plugin', args: ['answer'], env, interactiveMode: 'Never', ...exec },
  }
  const client = await connect(api.kubeconfig({ user, cluster }), timeoutMs)
  const offer = (status, apiVersion = user.exec.apiVersion) =>
    writeFileSync(join(api.dir, 'answer'), JSON.stringify({ kind: 'ExecCredential', apiVersion, status }))
  const runs = () => readFileSync(join(api.dir, 'runs'), 'utf8').trim().split('\n').map(JSON.parse)
  return { api, ask: () => client.get(NAMESPACE), offer, runs }
}

test.each([V1, `${V1}beta1`])('a plugin of %s runs once for many requests', async (apiVersion) => {
  const { ask, offer, runs } = await withPlugin({ exec: { apiVersion } })
  offer({ token: TOKEN, expirationTimestamp: '2999-01-01T00:00:00Z' })
  await Promise.all([ask(), ask(), ask()])
  await ask()
  expect(runs()).toEqual([{ apiVersion, kind: 'ExecCredential', spec: { interactive: false } }])
})

test("a plugin does not inherit certlet's own secrets", async () => {
  const names = ['CERTLET_PASSPHRASE', 'CERTLET_SUDO_PASSWORD', 'CERTLET_SSH_PROXY', 'CERTLET_PROXY_CREDENTIALS']
  for (const name of names) vi.stubEnv(name, 'open sesame')
  onTestFinished(() => void vi.unstubAllEnvs())
  const { api, ask, offer } = await withPlugin({ script: `${PLUGIN}env >"$HERE/env"\n` })
  offer({ token: TOKEN })
  await ask()
  expect(readFileSync(join(api.dir, 'env'), 'utf8')).not.toContain('sesame')
})

test('a plugin that asks is told of the cluster, and may answer with a certificate', async () => {
  const cluster = { extensions: [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 7 } }] }
  const { api, ask, offer, runs } = await withPlugin({ exec: { provideClusterInfo: true }, cluster })
  const { ca, client } = clusterPki()
  offer({ clientCertificateData: client.pem, clientKeyData: client.key })
  await ask()
  expect(api.requests[0].user).toBe('admin')
  const told = { server: api.url, 'certificate-authority-data': base64(ca.pem), config: { audience: 7 } }
  expect(runs()[0].spec.cluster).toEqual(told)
})

test('a plugin runs again when its token has expired, and once more when it is rejected', async () => {
  const { api, ask, offer, runs } = await withPlugin()
  offer({ token: TOKEN, expirationTimestamp: '2001-01-01T00:00:00Z' })
  await ask()
  offer({ token: TOKEN })
  await ask()
  expect(runs()).toHaveLength(2)

  api.token = 'next'
  offer({ token: 'next' })
  await Promise.all([ask(), ask(), ask()])
  expect(runs()).toHaveLength(3)

  api.token = 'withheld'
  await expect(ask()).rejects.toMatchObject({ code: 'api-unauthorized' })
  expect(runs()).toHaveLength(4)
})

test.each([
  [/is not installed.*Get it from us/s, { exec: { command: './absent', installHint: 'Get it\nfrom us' } }],
  [/failed \(exit status 3\)/, { script: `#!/bin/sh\necho ${TOKEN}; exit 3`, exec: { args: [TOKEN] } }],
  [/printed no ExecCredential/, { script: `#!/bin/sh\necho ${TOKEN}` }],
  [/neither a token nor a certificate/, {}],
  [/no answer within 0.2s/, { script: '#!/bin/sh\nexec sleep 600', timeoutMs: 200 }],
])('a plugin fails with %s, and no secret is repeated', async (cause, options) => {
  const { api, ask, offer } = await withPlugin(options)
  offer({ clientKeyData: TOKEN })
  const error = await failureOf(ask())
  expect(`${error.message} ${error.hint}`).toMatch(cause)
  expect(inspect(error)).not.toContain(TOKEN)
  expect(api.requests).toEqual([])
})

test('a tokenFile comes before a token, and is read again when the server rejects it', async () => {
  const api = await startApiServer()
  const client = await connect(api.kubeconfig({ user: { tokenFile: 'token', token: 'unused' } }))
  for (const token of ['first', 'second']) {
    api.token = token
    writeFileSync(join(api.dir, 'token'), `${token}\r\n`)
    await client.get(NAMESPACE)
  }
  const sent = api.requests.flatMap(({ headers }) => headers.authorization)
  expect([...new Set(sent)]).toEqual(['Bearer first', 'Bearer second'])
})
