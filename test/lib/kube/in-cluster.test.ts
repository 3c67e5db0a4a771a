import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { inClusterConfig, ownNamespace } from '../../../src/lib/kube/in-cluster.js'
import { clusterPki, startApiServer, TOKEN } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { NAMESPACE } from './support.js'

const service = (host, port) => ({ KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port })

test('logs in with the mounted account, and picks up its next token', async () => {
  const api = await startApiServer()
  const files = { token: TOKEN, 'ca.crt': clusterPki().ca.pem, namespace: 'tenant-a\n' }
  for (const [name, text] of Object.entries(files)) writeFileSync(join(api.dir, name), text)
  const client = new KubeClient(await inClusterConfig(service('127.0.0.1', new URL(api.url).port), api.dir), 60_000)
  onTestFinished(() => client.close())
  await client.get(NAMESPACE)
  api.token = 'rotated'
  writeFileSync(join(api.dir, 'token'), api.token)
  expect(await client.get(NAMESPACE)).toEqual({ metadata: { uid: api.uid } })
  expect(await ownNamespace(api.dir)).toBe('tenant-a')
  expect((await inClusterConfig(service('::1', '6443'), api.dir)).server.href).toBe('https://[::1]:6443/')
})

test.each([
  [{}, /KUBERNETES_SERVICE_HOST/],
  [service('127.0.0.1/x', '443'), /not the address/],
  [service('127.0.0.1', 'https'), /not the address/],
  [service('127.0.0.1', '443'), /cannot read .*token \(ENOENT\)/],
])('outside a pod, %j is refused', async (env, message) => {
  const refused = { code: 'not-in-cluster', exitCode: 2, message: expect.stringMatching(message) }
  await expect(inClusterConfig(env, scratch())).rejects.toMatchObject(refused)
  expect(await ownNamespace(scratch())).toBeUndefined()
})
